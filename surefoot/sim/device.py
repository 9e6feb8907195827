"""Physics behind the interface that hardware has, with a real robot's noise and delay."""

import random
from collections import deque
from typing import TYPE_CHECKING, cast

from msgspec import Struct

from surefoot.errors import InputError, suggestion
from surefoot.robots.description import Robot
from surefoot.robots.signals import Commands, DriveState, LegStatus, Readings, Source
from surefoot.sim.injection import Cover, FilterSwitch, Injection, LegFault, Push, Release
from surefoot.sim.physics.body import Body

if TYPE_CHECKING:
    from surefoot.sim.physics.legged_body import LeggedBody


class Sensors(Struct, kw_only=True):
    """Noise is a standard deviation."""

    latency: float = 0.004  # s
    joint_position: float = 0.002  # rad
    joint_velocity: float = 0.2  # rad/s
    angular_velocity: float = 0.03  # rad/s
    gyro_bias: float = 0.005  # rad/s, drawn once
    acceleration: float = 0.1  # m/s^2
    position: float = 0.001  # m
    speed: float = 0.01  # m/s


class SimulatedDevice:
    """Reads and writes as `Hardware` does. Its owner advances the body."""

    def __init__(self, robot: Robot, body: Body, sensors: Sensors | None = None, seed: int = 0) -> None:
        self.robot, self.body, self.sensors = robot, body, sensors or Sensors()
        self.sources = body.sources
        self.unfiltered = False
        self._random = random.Random(seed)
        self._bias = self._noisy([0.0] * 3, self.sensors.gyro_bias)
        self._in_flight: deque[tuple[float, Readings]] = deque()
        self._silent: set[int] = set()  # joints

    def inject(self, injection: Injection) -> None:
        if isinstance(injection, Push):
            self.body.push(injection.forward, injection.left)
        elif isinstance(injection, FilterSwitch):
            self.unfiltered = not injection.on
        elif self.robot.car:
            raise InputError(f"{type(injection).__name__} needs a legged robot, and {self.robot.name} is a car")
        else:
            self._inject_legged(cast("LeggedBody", self.body), injection)

    def _inject_legged(self, body: "LeggedBody", injection: Release | Cover | LegFault) -> None:
        if isinstance(injection, Release):
            body.release()
        elif isinstance(injection, Cover):
            body.cameras.cover(injection.camera, injection.covered)
        else:
            legs = [leg.name for leg in self.robot.legs]
            if injection.leg not in legs:
                raise InputError(f"{self.robot.name} has no leg '{injection.leg}'{suggestion(injection.leg, legs)}")
            leg = legs.index(injection.leg)
            joints = set(self.robot.leg_joints[leg])
            silent = injection.kind == "silent"
            self._silent = self._silent | joints if silent else self._silent - joints
            body.set_leg(leg, LegStatus["WEAK" if silent else injection.kind.upper()])

    def read(self, readings: Readings, now: float) -> None:
        truth = Readings.empty(self.robot)
        self.body.sense(truth)
        self._in_flight.append((now, truth))
        arrived = None
        while self._in_flight and self._in_flight[0][0] + self.sensors.latency <= now + 1e-9:
            arrived = self._in_flight.popleft()
        if arrived:
            self._deliver(readings, *arrived)

    def write(self, commands: Commands, now: float) -> None:
        self.body.actuate(commands)

    def _deliver(self, readings: Readings, time: float, truth: Readings) -> None:
        noise, gauss = self.sensors, self._random.gauss
        for joint in range(len(truth.drive_time)):
            if joint in self._silent:
                continue
            readings.drive_time[joint], readings.drive_state[joint] = time, int(DriveState.READY)
            if truth.joint_position:
                readings.joint_position[joint] = gauss(truth.joint_position[joint], noise.joint_position)
                readings.joint_velocity[joint] = gauss(truth.joint_velocity[joint], noise.joint_velocity)
                readings.joint_torque[joint] = truth.joint_torque[joint]
        turning = [rate + bias for rate, bias in zip(truth.angular_velocity, self._bias, strict=True)]
        readings.angular_velocity = self._noisy(turning, noise.angular_velocity)
        readings.acceleration = self._noisy(truth.acceleration, noise.acceleration)
        readings.pose = self._noisy(truth.pose[:3], noise.position) + truth.pose[3:]
        readings.imu_time = readings.pose_time = time
        if Source.BATTERY in self.sources:
            readings.battery, readings.battery_time = truth.battery, time
        if Source.ORIENTATION in self.sources:
            readings.orientation = truth.orientation
        if self.robot.car:
            readings.speed, readings.steering = gauss(truth.speed, noise.speed), truth.steering

    def _noisy(self, values: list[float], deviation: float) -> list[float]:
        return [self._random.gauss(value, deviation) for value in values]

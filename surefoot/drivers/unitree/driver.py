"""The driver. The robot has no known watchdog, so whoever holds this driver last must leave it damping or off."""

import math
import re
from typing import Annotated, Any, Literal

from msgspec import Meta, Struct

from surefoot.drivers import wiring
from surefoot.drivers.driver import Driver
from surefoot.drivers.mounting import Mounting, RollPitchYaw
from surefoot.drivers.unitree.codec import Codec, decode_remote
from surefoot.drivers.unitree.families import FAMILIES, G1_MOTORS
from surefoot.drivers.unitree.packets import Kind, pack
from surefoot.drivers.unitree.port import BridgePort
from surefoot.drivers.unitree.rivals import Rivals
from surefoot.errors import InputError
from surefoot.robots.description import Robot
from surefoot.robots.signals import NEVER, Commands, DriveState, Readings, Source
from surefoot.validation import quantity

FAREWELL_PERIOD = 0.1  # s; it is repeated, since the bridge may have been replaced
REBOOT_TIME = 2.0  # s of silence after which the robot may come back under its own controller
_SOURCES = frozenset(map(Source, ("joints", "torque", "temperature", "imu", "orientation", "remote", "emergency_stop")))


class Unitree(Driver):
    class Options(Struct, kw_only=True):
        family: Literal["go2", "g1"]
        interface: str = "eth0"
        domain: Annotated[int, Meta(ge=0, le=232)] = 0
        # The robot file's joint on each motor number, or "" for none. By default, the names in the maker's models.
        motors: list[str] | None = None
        mounting: RollPitchYaw = (0.0, 0.0, 0.0)  # of the IMU
        check_crc: bool = True  # the maker's simulator sends none
        # A remote that is out of range may repeat itself, so a press ends when nothing on it has moved for this long.
        remote_timeout: Annotated[float, quantity("s", 0.1, 3600)] = 5.0

    when_commands_stop = "keeps its last command, as far as is known; the guardian or the bridge sends damping"

    def __init__(self, options: Options, robot: Robot, where: str) -> None:
        super().__init__(options, robot, where)
        family = FAMILIES[options.family]
        if not re.fullmatch(r"[\w.-]{1,15}|/[ -~]{1,100}", options.interface, re.ASCII):
            raise InputError(f"{where}: interface: {options.interface!r:.40} is not a network interface's name")
        self._motors = wired_motors(options, robot, where)
        self.joints = list(self._motors)
        self.sources = _SOURCES | ({Source.BATTERY} if family.min_battery else set())
        self.resources = [f"unitree:{options.interface}:{options.domain}"]
        self.port = BridgePort(options.interface, options.domain, family.messages)
        self._codec, self._mounting, self._rivals = Codec(family.messages), Mounting(options.mounting), Rivals()
        self._heard = self._bade_farewell = self._remote_moved = NEVER
        self._remote = b""
        self._stop = self._listened_to = False
        self._trouble = ""  # why no state arrives
        self._misfit = ""  # how the robot differs from its file
        self._machine = 0
        self._faults: dict[int, int] = {}
        self._enabled: set[int] = set()  # joints, as last ordered
        self._energised: set[int] = set()
        self._dropped = ""  # why they now only damp, until they are switched off
        self._ours = False  # no other controller has the robot, so it may be told that it is off

    def connect(self) -> None:
        self.port.connect()

    def read(self, readings: Readings, now: float) -> None:
        if now - self._heard > self.robot.safety.sensor_timeout:
            self._rivals.forget(now)
        states = []
        for kind, time, payload in self.port.receive(now):
            if kind == Kind.STATE:
                states.append((payload, min(now, time)))
            elif kind == Kind.COMMAND:
                self._rivals.commanded = now
            elif kind == Kind.SWITCHER_RESPONSE:
                self._rivals.take_answer(payload)
            elif kind == Kind.PULSE and len(payload) == 2:
                self._listened_to, self._rivals.has_switcher = map(bool, payload)
            elif kind == Kind.PROBLEM:
                self._trouble = payload[:200].decode(errors="replace")
        for payload, time in reversed(states):  # only the newest good one, so that a late tick costs no more
            if self._take_state(payload, time, readings):
                break
        self.errors += self.port.take_errors()
        readings.emergency_stop = self._stop
        self._judge(readings, now)

    def _take_state(self, payload: bytes, time: float, readings: Readings) -> bool:
        try:
            values = self._codec.decode(payload, check_crc=self.options.check_crc)
        except ValueError as error:
            self.errors += 1
            self._trouble = f"the states on {self.port.name} have {error}"
            return False
        places = self._codec.state.places
        self._heard, self._trouble = time, ""
        angles, heats = places["motor_state.q"], places["motor_state.temperature"]
        sensors = len(heats) // len(angles)  # a G1's motors have two
        for index, motor in self._motors.items():
            joint = self.robot.joints[index]
            angle, speed, _, torque = values[angles[motor] : angles[motor] + 4]
            if not math.isfinite(angle + speed + torque):
                self.errors += 1
                continue
            readings.joint_position[index] = joint.direction * angle + joint.offset
            readings.joint_velocity[index] = joint.direction * speed
            readings.joint_torque[index] = joint.direction * torque
            heat = heats[sensors * motor]
            readings.temperature[index] = float(max(values[heat : heat + sensors]))
            readings.drive_time[index] = time

        imu = values[places["imu_state.quaternion"][0] :][:10]
        if math.isfinite(sum(imu)) and (attitude := self._mounting.attitude(*imu[:4])):
            readings.orientation, readings.imu_time = attitude, time
            readings.angular_velocity = self._mounting.vector(*imu[4:7])
            readings.acceleration = self._mounting.vector(*imu[7:])
        self._take_remote(values[places["wireless_remote"][0]], time, readings)
        if Source.BATTERY in self.sources:
            readings.battery, readings.battery_time = values[places["power_v"][0]], time
        else:
            codes = places["motor_state.motorstate"]
            self._faults = {index: code for index, motor in self._motors.items() if (code := values[codes[motor]])}
            self._take_build(values[places["mode_machine"][0]], values[places["mode_pr"][0]])
        return True

    def _take_remote(self, data: bytes, time: float, readings: Readings) -> None:
        if data != self._remote:
            self._remote, self._remote_moved = data, time
        readings.remote_held, self._stop, readings.remote_sticks = decode_remote(data)
        if time - self._remote_moved < self.options.remote_timeout:
            readings.remote_time = time

    def _take_build(self, machine: int, linkage_angles: int) -> None:
        self._machine, self._misfit = machine, ""
        wired = set(self._motors.values())
        if differing := G1_MOTORS.get(machine, wired) ^ wired:
            names = ", ".join(FAMILIES["g1"].joints[motor] for motor in sorted(differing))
            self._misfit = f"this G1 has {len(G1_MOTORS[machine])} joints, and differs from the robot file in {names}"
        elif linkage_angles:
            self._misfit = "it reports its linkages' angles, not its joints' (mode_pr is not 0)"

    def _judge(self, readings: Readings, now: float) -> None:
        """A robot that is lost or contested is not at fault: a drive at fault is switched off, and this must damp."""
        silence = ""
        if now - self._heard > self.robot.safety.sensor_timeout:
            silence = self.port.problem or self._trouble or f"no state from the robot on {self.port.name}"
        rival, doubt = self._rivals.found(now), self._rivals.doubt(now)
        still_ours = self._ours and now - self._heard < REBOOT_TIME
        self._ours = not rival and (still_ours or not (silence or doubt))
        obstacle = silence or rival or self._misfit
        if self._energised:
            self._dropped = self._dropped or obstacle
            self._energised -= self._faults.keys()
        elif not obstacle:
            unheard = "" if self._listened_to else "nobody reads rt/lowcmd"
            obstacle = doubt or unheard or ("" if self.port.has_spare else "the spare bridge is starting")
        self.problem = obstacle or self._dropped
        state = DriveState.UNREADY if self.problem else DriveState.READY
        for index in self.joints:
            readings.drive_state[index] = state
        for index in self._faults.keys() | (set() if self._dropped else self._enabled - self._energised):
            readings.drive_state[index] = DriveState.FAULT
            what = f"reports the fault {self._faults[index]:#x}" if index in self._faults else "had a fault"
            self.problem = self.problem or f"{self.robot.joints[index].name} {what}"

    def write(self, commands: Commands, now: float) -> None:
        enabled = {index for index in self.joints if commands.enabled[index]}
        if enabled != self._enabled:
            self._switch(enabled)
        joints, orders = self.robot.joints, {}
        for index in self._energised:
            position = joints[index].direction * (commands.position[index] - joints[index].offset)
            orders[self._motors[index]] = position, commands.stiffness[index], commands.damping[index]
        if now - self._bade_farewell >= FAREWELL_PERIOD:
            self._bade_farewell = now
            self.port.send(pack(Kind.FAREWELL, now, self._damping() if orders else b""))
        if orders or self._ours:
            command = self._damping() if self._dropped else self._codec.encode(orders, self._machine)
            self.port.send(pack(Kind.COMMAND, now, command))
        if question := self._rivals.question(now):
            self.port.send(pack(Kind.SWITCHER_REQUEST, now, question))

    def _switch(self, enabled: set[int]) -> None:
        added, self._enabled, self._bade_farewell = enabled - self._enabled, enabled, NEVER
        self._energised &= enabled
        if not enabled:
            self._dropped = ""
        elif added and self.problem and not self._energised:
            self._dropped = f"was not ready when switched on: {self.problem}"
        elif not self._dropped:
            self._energised |= added - self._faults.keys()

    def _damping(self) -> bytes:
        orders = {self._motors[index]: (0.0, 0.0, self.robot.joints[index].stop_damping) for index in self._energised}
        return self._codec.encode(orders, self._machine)

    def session(self) -> Any:
        return sorted(self._energised), self._machine, self._ours, self._heard

    def take_over(self, session: Any) -> None:
        energised, self._machine, self._ours, self._heard = session
        self._enabled, self._energised = set(self.joints), set(energised)  # the first order must switch nothing on
        if self.port.spare:
            self.port.spare.ready = True  # it told control so

    def close(self) -> None:
        self.port.shut()


def wired_motors(options: Unitree.Options, robot: Robot, where: str) -> dict[int, int]:
    """The motor number of each of the robot's joints that this driver has."""
    usual, names = FAMILIES[options.family].joints, options.motors
    if names is None:
        names = [name if name in robot.joint_names else "" for name in usual]
    if len(names) > len(usual):
        raise InputError(f"{where}: motors: a {options.family} has {len(usual)}, and {len(names)} are given")
    if not any(names):
        raise InputError(f"{where}: no joint has the maker's name, such as '{usual[0]}'; list them in 'motors'")
    indices = wiring.joint_indices([name for name in names if name], robot, where)
    return dict(zip(indices, (motor for motor, name in enumerate(names) if name), strict=True))

"""What the buses of addressed CAN actuators share: set-up, arming, and staying off after an outage."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

from surefoot.drivers import wiring
from surefoot.drivers.driver import Driver
from surefoot.drivers.transports import can
from surefoot.errors import InputError
from surefoot.robots.description import Joint, Robot
from surefoot.robots.signals import NEVER, Commands, DriveState, Readings

CLEAR_INTERVAL = 0.1  # s between attempts to clear the fault of a drive that is off


class Setting(NamedTuple):
    """Something that a drive must confirm before it is ready."""

    name: str
    expected: Any
    requests: list[bytes]  # frames that write it, if it can be written, and ask for it


class Drive:
    """One actuator. Its angles are the motor's: at the output shaft, before calibration."""

    def __init__(self, wired: Any, index: int, joint: Joint) -> None:
        self.wired, self.index, self.joint = wired, index, joint
        self.id: int = wired.id
        self.offset = joint.offset
        self.angle = 0.0
        self.heard = NEVER
        self.present = False  # it has answered since its last silence
        self.unconfirmed: dict[int, Setting] = {}
        self.complaint = ""  # why it cannot be used as it is set up
        self.fault = ""  # as it reports
        self.running = False  # as it reports
        self.enabled = False  # the last order
        self.energised = False
        self.starting: list[list[bytes]] = []  # for each coming tick, the frames that switch it on
        self.since = NEVER  # when it was last switched on, or told to clear its fault
        self.dropped = ""  # why it now only damps, until it is switched off


class CanActuators(Driver):
    """The options have `motors`, each with a `joint` and an `id`. Every tick, each drive gets an order and answers."""

    fd: ClassVar[bool] = False
    start_time: ClassVar[float] = 0.1  # s within which a drive must report that it is running

    def __init__(self, options: Any, robot: Robot, where: str) -> None:
        super().__init__(options, robot, where)
        self.joints = wiring.joint_indices([wired.joint for wired in options.motors], robot, where)
        wiring.check_ids([wired.id for wired in options.motors], where)
        wiring.check_timeout(options.timeout, robot, where)
        can.check_load(len(self.joints) * robot.rate * self.bus_time(), robot.rate, options, where)
        pairs = zip(options.motors, self.joints, strict=True)
        self.drives = {wired.id: Drive(wired, index, robot.joints[index]) for wired, index in pairs}
        self.resources = [f"can:{options.channel}"]
        self.port = can.CanPort(options.channel, fd=self.fd)
        self.ticks = 0
        self._silence = min(robot.safety.sensor_timeout, options.timeout)

    @abstractmethod
    def bus_time(self) -> float:
        """The most that one drive takes of the bus in one tick, in s."""

    @abstractmethod
    def take_frame(self, identifier: int, length: int, data: bytes, readings: Readings, now: float) -> None:
        """Decodes one frame, and calls `take_sample` or `confirm`."""

    @abstractmethod
    def idle(self, drive: Drive, *, clear: bool) -> None:
        """Switches it off and asks for its state. With `clear`, also resets its fault."""

    @abstractmethod
    def start_frames(self, drive: Drive) -> list[list[bytes]]:
        """What switches it on without torque, tick by tick."""

    @abstractmethod
    def command(self, drive: Drive, position: float, stiffness: float, damping: float) -> None:
        """Sends a PD order, which must not switch on a drive that has been `dropped`."""

    def settings(self, drive: Drive) -> dict[int, Setting]:
        """Confirmed in this order, at first and after each silence."""
        return {}

    def check_reach(self, drive: Drive, reach: float) -> None:
        """Refuses a joint whose range does not fit in the wire's, which is -reach to reach."""
        joint = drive.joint
        if max(joint.upper - joint.offset, joint.offset - joint.lower) > reach:
            raise InputError(f"{self.where}: joint '{joint.name}' goes beyond the {reach:g} rad that its drive takes")

    def take_sample(self, drive: Drive, angle: float, speed: float, readings: Readings, now: float) -> None:
        if not math.isfinite(angle + speed):
            self.errors += 1
            return
        if not drive.present:
            drive.present = True
            drive.unconfirmed = {} if drive.energised else self.settings(drive)
        drive.angle, drive.heard = angle, now
        readings.joint_position[drive.index] = drive.joint.direction * angle + drive.offset
        readings.joint_velocity[drive.index] = drive.joint.direction * speed
        readings.drive_time[drive.index] = now

    def confirm(self, drive: Drive, key: int, value: Any) -> None:
        setting = drive.unconfirmed.get(key)
        if setting is None:
            return
        if value == setting.expected or (
            isinstance(value, float) and math.isclose(value, setting.expected, rel_tol=1e-3)
        ):
            del drive.unconfirmed[key]
            drive.complaint = ""
        else:
            drive.complaint = f"has {value} for its {setting.name}, where {setting.expected} is needed"

    def connect(self) -> None:
        self.port.open()

    def read(self, readings: Readings, now: float) -> None:
        for identifier, length, data in self.port.receive(now):
            self.take_frame(identifier, length, data, readings, now)
        self.errors += self.port.take_errors()
        problem = ""
        for drive in self.drives.values():
            readings.drive_state[drive.index], trouble = self._judge(drive, now)
            if trouble and not problem:
                problem = f"{drive.joint.name} (id {drive.id} on {self.port.name}) {trouble}"
        self.problem = problem and (self.port.problem or problem)

    def _judge(self, drive: Drive, now: float) -> tuple[DriveState, str]:
        if now - drive.heard > self._silence:
            if drive.present and drive.enabled:
                drive.dropped = drive.dropped or "fell silent"
            drive.present = False
            return DriveState.UNREADY, "does not answer"
        if drive.energised and not drive.dropped:
            if drive.fault:
                drive.dropped = f"reported: {drive.fault}"
            elif not (drive.running or drive.starting) and drive.heard - drive.since > self.start_time:
                drive.dropped = "switched itself off"
        if drive.fault or drive.dropped:
            return DriveState.FAULT, f"reports: {drive.fault}" if drive.fault else drive.dropped
        if drive.complaint or drive.unconfirmed:
            waiting = drive.complaint or f"has not confirmed its {next(iter(drive.unconfirmed.values())).name}"
            return DriveState.UNREADY, waiting
        return DriveState.READY, ""

    def write(self, commands: Commands, now: float) -> None:
        self.ticks += 1
        for drive in self.drives.values():
            index = drive.index
            if commands.enabled[index] != drive.enabled:
                self._switch(drive, now)
            if not drive.energised:
                self._rest(drive, now)
            elif drive.dropped:
                self.command(drive, drive.angle, 0.0, drive.joint.stop_damping)
            elif drive.starting:
                drive.since = now
                self.send(drive.starting.pop(0))
            else:
                position = drive.joint.direction * (commands.position[index] - drive.offset)
                self.command(drive, position, commands.stiffness[index], commands.damping[index])

    def send(self, frames: Sequence[bytes]) -> None:
        for frame in frames:
            self.port.send(frame)

    def _switch(self, drive: Drive, now: float) -> None:
        if drive.dropped:
            drive.unconfirmed = self.settings(drive)  # it may have rebooted
        drive.enabled = not drive.enabled
        drive.energised = drive.enabled and self._judge(drive, now)[0] == DriveState.READY
        drive.dropped = "was not ready when switched on" if drive.enabled and not drive.energised else ""
        drive.starting = self.start_frames(drive) if drive.energised else []

    def _rest(self, drive: Drive, now: float) -> None:
        clear = bool(drive.fault) and not drive.enabled and now - drive.since > CLEAR_INTERVAL
        if clear:
            drive.since = now
        self.idle(drive, clear=clear)
        # The drives take turns, so that set-up adds little to the bus.
        if drive.unconfirmed and drive.present and self.joints[self.ticks % len(self.joints)] == drive.index:
            self.send(next(iter(drive.unconfirmed.values())).requests)

    def session(self) -> Any:
        return [(drive.energised, drive.dropped, drive.offset) for drive in self.drives.values()]

    def take_over(self, session: Any) -> None:
        for drive, saved in zip(self.drives.values(), session, strict=True):
            drive.energised, drive.dropped, drive.offset = saved
            # The guardian's first order must switch nothing on.
            drive.enabled, drive.running = True, drive.energised

    def close(self) -> None:
        self.port.close()

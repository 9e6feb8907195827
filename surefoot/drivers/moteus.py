"""mjbots moteus controllers on CAN-FD. Their gains are stored, and each command only scales them."""

import math
import struct
from typing import Annotated, Any

from msgspec import Meta, Struct

from surefoot.drivers.can_actuators import CanActuators, Drive
from surefoot.drivers.transports import can
from surefoot.robots.description import Robot
from surefoot.robots.signals import Readings, Source
from surefoot.validation import quantity

REPLY_WANTED = can.EXTENDED | 0x8000
PADDING = 0x50
STOP = bytes.fromhex("01 00 00")
QUERY = bytes.fromhex("11 00 1F 01 13 0D")  # mode; position, speed, torque; voltage, temperature, fault
QUERY_REFERENCE = bytes.fromhex("11 0C")
MODE, POSITION, SPEED, TORQUE, REFERENCE, VOLTAGE, TEMPERATURE, FAULT = 0, 1, 2, 3, 0x0C, 0x0D, 0x0E, 0x0F
FAULT_MODE, POSITION_MODE, TIMED_OUT_MODE = 1, 10, 11
FAULTS: dict[float, str] = {
    32: "calibration error",
    33: "gate driver error",
    34: "over-voltage",
    35: "encoder error",
    36: "not calibrated",
    38: "too hot",
    39: "started outside its position limits",
    40: "under-voltage",
}
# For each register, what one count of an int8, an int16 and an int32 is worth.
SCALES = {
    POSITION: (0.01, 0.0001, 0.00001),
    SPEED: (0.1, 0.00025, 0.00001),
    TORQUE: (0.5, 0.01, 0.001),
    VOLTAGE: (0.5, 0.1, 0.001),
    TEMPERATURE: (1, 0.1, 0.001),
}

_COMMAND = struct.Struct("<6s6f2sf")
_WRITE_MODE_AND_SIX, _WRITE_TIMEOUT = bytes.fromhex("01 00 0A 0C 06 20"), bytes.fromhex("0D 27")


def encode_command(
    turns: float, kp_scale: float, kd_scale: float, limit: float, timeout: float, torque: float = 0.0
) -> bytes:
    values = turns, 0.0, torque, kp_scale, kd_scale, limit
    return _COMMAND.pack(_WRITE_MODE_AND_SIX, *values, _WRITE_TIMEOUT, timeout) + QUERY


def padded(data: bytes) -> bytes:
    """Zeros would be read as writes."""
    return data.ljust(next(size for size in (8, 12, 16, 20, 24, 32, 48, 64) if size >= len(data)), bytes([PADDING]))


def decode_reply(data: bytes) -> dict[int, float] | None:
    """The registers below 128 by number, in float32's units. None if it is malformed or reports an error."""
    registers: dict[int, float] = {}
    at = 0
    try:
        while at < len(data) and data[at] != PADDING:
            kind, count = data[at] >> 2 & 3, data[at] & 3
            if data[at] & 0xF0 != 0x20:
                return None
            if not count:
                at += 1
                count = data[at]
            values = struct.unpack_from(f"<{count}{'bhif'[kind]}", data, at + 2)
            for register, value in enumerate(values, data[at + 1]):
                if kind < 3 and register in SCALES:
                    value = math.nan if value == -1 << (8 << kind) - 1 else value * SCALES[register][kind]
                registers[register] = value
            at += 2 + count * (1, 2, 4, 4)[kind]
    except (IndexError, struct.error):
        return None
    return registers


class MotorOptions(Struct, kw_only=True):
    joint: str
    id: Annotated[int, Meta(ge=1, le=126)]


class Moteus(CanActuators):
    class Options(can.CanOptions, kw_only=True):
        motors: Annotated[list[MotorOptions], Meta(min_length=1, max_length=32)]
        stored_kp: Annotated[float, quantity("N m/turn", 0.01, 50_000)]  # servo.pid_position.kp
        stored_kd: Annotated[float, quantity("N m s/turn", 0.001, 5000)]  # servo.pid_position.kd
        data_bitrate: Annotated[int, quantity("bit/s", 500_000, 8_000_000)] = 5_000_000

    when_commands_stop = "after its time-out, does what servo.timeout_mode says (damps by default), and latches"
    sources = frozenset({Source.JOINTS, Source.TORQUE, Source.TEMPERATURE, Source.BATTERY})
    fd = True

    def __init__(self, options: Any, robot: Robot, where: str) -> None:
        super().__init__(options, robot, where)
        # The maker documents the scales as reductions only.
        self.max_stiffness, self.max_damping = options.stored_kp / math.tau, options.stored_kd / math.tau

    def bus_time(self) -> float:
        # A command of 48 bytes and a reply of 24: their slow parts, and their data with stuffing and checksums.
        return (60 + 36) / self.options.bitrate + ((48 + 24) * 10 + 2 * 35) / self.options.data_bitrate

    def take_frame(self, identifier: int, length: int, data: bytes, readings: Readings, now: float) -> None:
        drive = self.drives.get(identifier >> 8 & 0x7F)
        if drive is None or identifier & 0x1FFF_80FF:
            return
        registers = decode_reply(data[:length])
        try:
            mode, turns, speed, torque, voltage, temperature, fault = (
                (registers or {})[each] for each in (MODE, POSITION, SPEED, TORQUE, VOLTAGE, TEMPERATURE, FAULT)
            )
        except KeyError:
            self.errors += 1
            return
        if not math.isfinite(torque + voltage + temperature):
            self.errors += 1
            return
        self.take_sample(drive, turns * math.tau, speed * math.tau, readings, now)
        readings.joint_torque[drive.index] = drive.joint.direction * torque
        readings.temperature[drive.index] = float(temperature)
        readings.battery, readings.battery_time = voltage, now
        drive.running = mode == POSITION_MODE
        # Outside the fault mode, the same register only names a limit that is active.
        drive.fault = FAULTS.get(fault, f"fault {fault}") if mode == FAULT_MODE else ""
        if mode == TIMED_OUT_MODE:
            drive.fault = "command time-out"
        if registers and REFERENCE in registers:
            drive.complaint = "" if registers[REFERENCE] else "has no position reference"

    def _send(self, drive: Drive, data: bytes) -> None:
        self.port.send(can.fd_frame(REPLY_WANTED | drive.id, padded(data)))

    def idle(self, drive: Drive, *, clear: bool) -> None:
        self._send(drive, STOP + QUERY + QUERY_REFERENCE)

    def start_frames(self, drive: Drive) -> list[list[bytes]]:
        return [[can.fd_frame(REPLY_WANTED | drive.id, padded(STOP + QUERY))]]

    def command(self, drive: Drive, position: float, stiffness: float, damping: float) -> None:
        if drive.dropped and not (drive.running and drive.present):
            self._send(drive, QUERY)  # any command would switch it on
            return
        scales = min(stiffness / self.max_stiffness, 1.0), min(damping / self.max_damping, 1.0)
        self._send(drive, encode_command(position / math.tau, *scales, drive.joint.max_torque, self.options.timeout))

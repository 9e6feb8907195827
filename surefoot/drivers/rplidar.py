"""Slamtec's RPLIDAR A1 in its standard scan. Little-endian; its angles grow clockwise."""

import struct
from typing import Annotated

import numpy as np
from msgspec import Struct

from surefoot.drivers.mounting import Turn
from surefoot.drivers.scans import Scan
from surefoot.drivers.serial_driver import Baud, SerialDriver, Steps
from surefoot.drivers.transports.serial_framing import Framer
from surefoot.robots.description import Position, Robot
from surefoot.robots.signals import NEVER, Readings, Source
from surefoot.validation import quantity

STOP, RESET, SCAN, HEALTH = b"\xa5\x25", b"\xa5\x40", b"\xa5\x20", b"\xa5\x52"
SCAN_HEADER, HEALTH_HEADER = bytes.fromhex("a55a0500004081"), bytes.fromhex("a55a0300000006")
UNHEALTHY = 2
FULL_TURN = 360 * 64
_SAMPLE = struct.Struct("<BHH")
# Samples have no checksum, so each must be followed by this many that lie close by before it is believed.
WITNESSES = 3
MAX_STEP = 10 * 64
MAX_GAP = 20 * 64  # a turn with a wider hole is not whole
MAX_SAMPLES = 4096  # in a turn
SAMPLE_PERIOD, LONGEST_TURN, SPIN_UP = 0.0005, 0.5, 3.0  # s

Sample = tuple[bool, int, int]  # whether it begins a turn, its angle in 1/64 degree, its range in 1/4 mm


def decode(data: bytes, at: int = 0) -> Sample | None:
    flags, angle, distance = _SAMPLE.unpack_from(data, at)
    if not (flags ^ flags >> 1) & angle & 1 or angle >> 1 >= FULL_TURN:
        return None
    return bool(flags & 1), angle >> 1, distance


class SampleFramer(Framer):
    """Finds the samples' alignment. Until `scanning`, it passes everything on as it comes."""

    def __init__(self) -> None:
        self.pending, self.errors, self.scanning = b"", 0, False

    def feed(self, data: bytes) -> list[bytes]:
        if not self.scanning:
            self.pending = b""
            return [data]
        data = self.pending + data
        frames = []
        at, aligned = 0, True
        while at + _SAMPLE.size * (1 + WITNESSES) <= len(data):
            if self._witnessed(data, at):
                frames.append(data[at : at + _SAMPLE.size])
                at, aligned = at + _SAMPLE.size, True
            else:
                self.errors += aligned
                at, aligned = at + 1, False
        self.pending = data[at:]
        return frames

    @staticmethod
    def _witnessed(data: bytes, at: int) -> bool:
        last = None
        for index in range(1 + WITNESSES):
            sample = decode(data, at + index * _SAMPLE.size)
            # A near return's angle can lie a little before its predecessor's.
            if sample is None or (last is not None and (sample[1] - last + MAX_STEP) % FULL_TURN > 2 * MAX_STEP):
                return False
            last = sample[1]
        return True


class Rplidar(SerialDriver):
    class Options(Struct, kw_only=True):
        port: str
        baud: Baud = 115200
        position: Position = (0.0, 0.0, 0.0)
        yaw: Turn = 0.0  # where its zero angle points, counter-clockwise from the base's x axis
        min_range: Annotated[float, quantity("m", 0, 2)] = 0.15

    sources = frozenset({Source.LIDAR})
    silence = 1.0

    def __init__(self, options: Options, robot: Robot, where: str) -> None:
        self._framer = SampleFramer()
        super().__init__(options, robot, where, self._framer)
        self._answer = b""
        self._turn: list[Sample] = []
        self._began = NEVER
        self._scan: Scan | None = None

    def take(self) -> Scan | None:
        """The newest whole turn, once. Call `read` at least five times a second."""
        scan, self._scan = self._scan, None
        return scan

    def _ask(self, request: bytes, header: bytes, size: int, seconds: float) -> Steps:
        """Returns what followed the answer's header, or None."""
        self._answer = b""
        self.send(request)
        if (yield from self.wait_for(lambda: 0 <= self._answer.find(header) <= len(self._answer) - 7 - size, seconds)):
            return self._answer.partition(header)[2]
        return None

    def set_up(self) -> Steps:
        self._framer.scanning, self._turn = False, []
        self.send(STOP)  # an earlier program may have left it streaming
        yield from self.pause(0.1)
        health = yield from self._ask(HEALTH, HEALTH_HEADER, 3, 0.3)
        if health is None:
            return self.unanswered()
        if health[0] == UNHEALTHY:
            self.send(RESET)
            return f"the lidar reports error {int.from_bytes(health[1:3], 'little')}"
        self.port.set_dtr(False)  # starts the motor
        first = yield from self._ask(SCAN, SCAN_HEADER, 0, SPIN_UP)
        if first is None:
            return "the lidar does not start scanning"
        self._framer.scanning, self._framer.pending, asked = True, first, self.now
        if not (yield from self.wait_for(lambda: self.heard > asked, SPIN_UP)):
            return "the lidar sends no whole turn; is its motor running?"
        return ""

    def receive(self, frames: list[bytes], readings: Readings) -> None:
        if not self._framer.scanning:
            self._answer = (self._answer + frames[0])[-4096:]
            return
        for index, sample in enumerate(filter(None, map(decode, frames))):
            if sample[0]:
                measured = self.now - (len(frames) - index + WITNESSES) * SAMPLE_PERIOD
                self._finish_turn(measured)
                self._turn, self._began = [sample], measured
            elif 0 < len(self._turn) < MAX_SAMPLES:
                self._turn.append(sample)

    def _finish_turn(self, ended: float) -> None:
        if not self._turn:
            return
        _, angles, distances = np.array(self._turn).T
        steps = (np.diff(angles, append=angles[0]) + FULL_TURN // 2) % FULL_TURN - FULL_TURN // 2
        if steps.sum() != FULL_TURN or np.abs(steps).max() > MAX_GAP or not 0 < ended - self._began < LONGEST_TURN:
            self.errors += 1
            return
        ranges = distances / 4000
        ranges[(distances == 0) | (ranges < self.options.min_range)] = np.nan
        bearings = self.options.yaw - np.radians(angles / 64)
        self._scan = Scan(ended, ended - self._began, self.options.position[:2], bearings, ranges)
        self.heard = self.now

    def close(self) -> None:
        self.send(STOP)
        self.port.set_dtr(True)
        super().close()

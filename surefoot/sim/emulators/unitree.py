"""A Go2 or a G1 at the level of its motors, with its hand remote and the service that switches its own controller."""

import json
import socket
import struct
import zlib
from typing import Any, NamedTuple

import numpy as np

from surefoot.drivers.unitree.driver import wired_motors
from surefoot.drivers.unitree.packets import Kind, pack, unpack
from surefoot.errors import SurefootError
from surefoot.robots.signals import NEVER
from surefoot.sim.emulators.emulator import Activity, Emulator, Fault, Plant, overall
from surefoot.sim.emulators.local_socket import LocalSocket
from surefoot.sim.emulators.sensing import InertialSensor, SampleClock

RATE = 500  # Hz
REBOOT_TIME = 0.2  # s
DOMAINS = range(20, 100)  # a real robot is on 0, and the maker's simulator on 1
HEADER = b"\0\1\0\0"
CHECK, RESTORE, RELEASE, LIE_DOWN = 1001, 1002, 1003, 1005
MACHINES = {23: 4, 29: 5, 27: 6}  # by the number of joints


class Shape(NamedTuple):
    """Of a C struct. On the wire, the first motor's mode is at `wire_mode`, and all that follows is 4 bytes earlier."""

    size: int
    motors: int
    stride: int
    wire_mode: int

    def to_wire(self, memory: bytes) -> bytes:
        start = (memory[: self.wire_mode] + memory[self.motors : self.motors + 1]).ljust(self.motors, b"\0")
        return HEADER + start + memory[self.motors + 4 :]

    def to_memory(self, wire: bytes) -> bytes:
        body = wire[len(HEADER) :]
        mode = body[self.wire_mode : self.wire_mode + 1].ljust(4, b"\0")
        return body[: self.wire_mode].ljust(self.motors, b"\0") + mode + body[self.motors :]


COMMANDS = {"go2": Shape(812, 24, 36, 22), "g1": Shape(1004, 4, 28, 2)}
STATES = {"go2": Shape(1180, 80, 48, 77), "g1": Shape(2092, 72, 56, 70)}


def checksum(memory: bytes) -> bytes:
    """Of a whole C struct, as its last word."""
    bits = np.unpackbits(np.frombuffer(memory[:-4], "<u4").astype(">u4").view(np.uint8))
    reflected = zlib.crc32(np.packbits(bits, bitorder="little").tobytes()) ^ 0xFFFFFFFF
    return int(f"{reflected:032b}"[::-1], 2).to_bytes(4, "little")


class _Network:
    """DDS on loopback, in a domain that no other emulator has."""

    def __init__(self, family: str) -> None:
        from surefoot.drivers.unitree.dds import Participant

        self._claim = socket.socket(socket.AF_UNIX)
        self.domain = next(filter(self._take, DOMAINS), None)
        if self.domain is None:
            raise SurefootError(f"{len(DOMAINS)} emulated Unitree robots are running already")
        writes = (Kind.STATE, Kind.COMMAND, Kind.SWITCHER_RESPONSE, Kind.SPORT_RESPONSE)
        self._participant = Participant("lo", self.domain, "go" if family == "go2" else "hg", writes)
        self._participant.listen((Kind.COMMAND, Kind.SWITCHER_REQUEST, Kind.SPORT_REQUEST))

    def _take(self, domain: int) -> bool:
        try:
            self._claim.bind(f"\0surefoot/unitree-emulator/{domain}")
        except OSError:
            return False
        return True

    def receive(self) -> list[bytes]:
        return [pack(kind, 0.0, data) for kind, data in self._participant.take()]

    def send(self, packet: bytes) -> None:
        kind, _, payload = unpack(packet)
        if kind != Kind.PULSE:
            self._participant.write(Kind(kind), payload)

    def close(self) -> None:
        self._participant.close()
        self._claim.close()


class UnitreeEmulator(Emulator):
    """Behind DDS; or, if the driver's `interface` is a path, behind a local socket, as the bridge would be.

    A robot that is asked to start unhomed starts under the maker's controller, which ignores commands.
    """

    def __init__(self, options: Any, plant: Plant, name: str) -> None:
        super().__init__(options, plant, name)
        self.supported = frozenset(Fault) - {Fault.SPLIT, Fault.BUS_OFF}
        if options.family == "go2":  # its state has no field for one
            self.supported -= {Fault.DRIVE_FAULT}
        self.motors = wired_motors(options, plant.robot, name)
        self.machine = MACHINES.get(len(self.motors), 9)
        self.mode = "" if plant.homed else "normal"  # the maker's controller
        self.rival = False  # another program writes commands
        self.buttons, self.sticks = 0, (0.0, 0.0, 0.0, 0.0)  # left x, right x, right y, left y
        self.calls: list[int] = []  # all but the checks
        self.commands = self.refused = 0
        self._activity, self._now, self._booted = Activity.OFF, 0.0, NEVER
        self._clock, self._imu = SampleClock(), InertialSensor(plant, options.mounting)
        local = options.interface.startswith("/")
        self._wire = LocalSocket(plant.folder / name) if local else _Network(options.family)

    def redirection(self) -> dict[str, Any]:
        if isinstance(self._wire, LocalSocket):
            return {"interface": self._wire.name}
        return {"interface": "lo", "domain": self._wire.domain}

    @property
    def activity(self) -> Activity:
        return self._activity

    def inject(self, fault: Fault) -> None:
        super().inject(fault)
        if fault == Fault.REBOOT:
            self._booted, self.mode = self._now + REBOOT_TIME, "" if self.plant.homed else "normal"
        if fault in (Fault.REBOOT, Fault.DRIVE_FAULT):
            self._obey(bytes(COMMANDS[self.options.family].size))

    def step(self, now: float) -> None:
        self._now, packets = now, self._wire.receive()
        if self.faults & {Fault.UNPLUG, Fault.FREEZE} or now < self._booted:
            return
        for kind, _, payload in map(unpack, packets):
            if kind == Kind.COMMAND:
                self._take_command(payload)
            elif kind in (Kind.SWITCHER_REQUEST, Kind.SPORT_REQUEST):
                self._wire.send(pack(Kind(kind + 1), now, self._answer(payload)))
        if self._clock.due(now, 1 / RATE):
            state = bytearray(STATES[self.options.family].to_wire(self.state()))
            if Fault.CORRUPT in self.faults and self.plant.random.random() < 0.1:
                state[self.plant.random.randrange(len(state))] ^= 1 << self.plant.random.randrange(8)
            self.emit(bytes(state))
            self._wire.send(pack(Kind.PULSE, now, b"\1\1"))
            if self.rival:
                self._wire.send(pack(Kind.COMMAND, now, HEADER + bytes(COMMANDS[self.options.family].size - 4)))

    def _take_command(self, wire: bytes) -> None:
        shape = COMMANDS[self.options.family]
        memory = shape.to_memory(wire)
        start = b"\xfe\xef\xff" if self.options.family == "go2" else bytes((0, self.machine))
        self.commands += 1
        if len(memory) != shape.size or checksum(memory) != memory[-4:] or not memory.startswith(start) or self.mode:
            self.refused += 1
        elif Fault.DRIVE_FAULT not in self.faults:
            self._obey(memory)

    def _obey(self, memory: bytes) -> None:
        shape, activities = COMMANDS[self.options.family], []
        for index, motor in self.motors.items():
            on, *law = struct.unpack_from("<B3x5f", memory, shape.motors + motor * shape.stride)
            position, velocity, torque, stiffness, damping = law if on else [0.0] * 5
            self.plant.drive_motor(index, position, stiffness, damping, torque, velocity)
            activities.append(Activity.ACTIVE if stiffness or torque else Activity.SAFE if damping else Activity.OFF)
        self._activity = overall(activities)

    def _answer(self, request: bytes) -> bytes:
        number, call, length = struct.unpack_from("<qq16xI", request, len(HEADER))
        if call != CHECK:
            self.calls.append(call)
        if call in (RELEASE, RESTORE):
            self.mode = json.loads(request[40 : 39 + length]).get("name", "")
        text = (json.dumps({"form": "0", "name": self.mode}) if call == CHECK else "").encode() + b"\0"
        return HEADER + struct.pack("<qqiI", number, call, 0, len(text)) + text + bytes(-len(text) % 4 + 4)

    def state(self) -> bytes:
        """As the C struct."""
        shape, imu, truth = STATES[self.options.family], self._imu, self.plant.truth
        memory, go, tick = bytearray(shape.size), self.options.family == "go2", round(self._now * 1000) % 2**32
        imu.sample()
        struct.pack_into("<10f12xB", memory, 24 if go else 16, *imu.attitude, *imu.rates, *imu.forces, 40)
        for index, motor in self.motors.items():
            angle, speed, torque = self.plant.motor(index)
            at, heat = shape.motors + motor * shape.stride, round(truth.temperature[index])
            if go:
                struct.pack_into("<B3xff4xf12xb", memory, at, 1, angle, speed, torque, heat)
            else:
                fault = Fault.DRIVE_FAULT in self.faults
                struct.pack_into("<B3xff4xfhh12xI", memory, at, 1, angle, speed, torque, heat - 3, heat, fault)
        struct.pack_into("<2xHfff4xf", memory, 1104 if go else 2032, self.buttons, *self.sticks)
        if go:
            struct.pack_into("<I", memory, 1100, tick)
            struct.pack_into("<f", memory, 1156, truth.battery)
        else:
            struct.pack_into("<xB2xI", memory, 8, self.machine, tick)
        return bytes(memory[:-4] + checksum(bytes(memory)))

    def emit(self, data: bytes) -> None:
        self._wire.send(pack(Kind.STATE, self._now, data))

    def close(self) -> None:
        self._wire.close()

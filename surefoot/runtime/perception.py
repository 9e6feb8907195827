"""Turns scans and depth images into frames: in a process of its own on a robot, and in line in lockstep."""

import os
import pkgutil
import signal
import sys
import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from typing import Any, Protocol

import msgspec

from surefoot.drivers.hardware import make_drivers
from surefoot.drivers.scans import Clutter, DepthImage, Scan
from surefoot.robots.description import Robot
from surefoot.robots.signals import Frame, Readings, Source
from surefoot.runtime import realtime
from surefoot.runtime.channels import Channels, Launch, attach
from surefoot.runtime.processes import ended_if_hung
from surefoot.runtime.records import Record

PERCEIVERS = {
    Source.LIDAR: "surefoot.runtime.mapping:Mapper",
    Source.DEPTH: "surefoot.runtime.elevation_mapping:ElevationMapper",
}
POLL = 0.01  # s

Capture = Scan | DepthImage | Clutter
_SOURCES = {Scan: Source.LIDAR, DepthImage: Source.DEPTH, Clutter: Source.DEPTH}


class Perceiver(Protocol):
    """Built as `Perceiver(robot)`. It gets the captures of all the devices of one `Source`."""

    def follow(self, record: Record) -> None:
        """Each tick's record, in order, which says where the robot was. Copy what is kept: its lists are reused."""

    def perceive(self, captures: Sequence[Any]) -> Frame | None:
        """Called often, mostly with nothing new. A frame carries the time of its data, so that it ages with them."""


class Perception:
    def __init__(self, robot: Robot, sources: Iterable[Source]) -> None:
        self.perceivers: dict[Source, Perceiver] = {
            source: pkgutil.resolve_name(PERCEIVERS[source])(robot) for source in sorted(set(sources))
        }

    def step(self, records: Iterable[Record], captures: Sequence[Capture]) -> list[Frame]:
        """Takes what is new since the last call, and gives the new frames."""
        for record in records:
            for perceiver in self.perceivers.values():
                perceiver.follow(record)
        frames = (
            perceiver.perceive([capture for capture in captures if _SOURCES[type(capture)] == source])
            for source, perceiver in self.perceivers.items()
        )
        return [frame for frame in frames if frame is not None]


def serve(launch: Launch, channels: Channels) -> None:
    """Reads the robot's lidars and cameras, whose drivers have a `take()`, for as long as the parent lives."""
    robot = launch.robot
    drivers: list[Any] = [driver for driver in make_drivers(robot) if driver.sources.intersection(launch.perceived)]
    perception = Perception(robot, launch.perceived)
    decode, unused, problems = msgspec.msgpack.Decoder(Record).decode, Readings.empty(robot), set[str]()
    with ExitStack() as stack:
        for driver in drivers:
            driver.connect()
            stack.callback(driver.close)
        realtime.raise_all_threads(realtime.PERCEPTION_PRIORITY)
        stack.callback(realtime.give_up_priority)
        alive = stack.enter_context(ended_if_hung())
        while os.getppid() == launch.parent:
            alive()
            for driver in drivers:
                driver.read(unused, time.monotonic())
            captures = [capture for driver in drivers for capture in iter(driver.take, None)]
            for frame in perception.step(map(decode, iter(channels.records.next, None)), captures):
                channels.frames.publish(frame)
            # The operator sees only that the frame is stale, so the journal says why.
            before, problems = problems, {f"{driver.where}: {driver.problem}" for driver in drivers if driver.problem}
            for problem in problems - before:
                print(f"surefoot: {problem}", file=sys.stderr)
            time.sleep(POLL)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    # A terminal signals every process, but the robot needs its map until it has parked.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    serve(*attach())

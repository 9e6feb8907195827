"""Depth from a RealSense camera, through the maker's library. It is slow to open, so only perception runs it."""

import contextlib
from typing import Annotated, Any

import numpy as np
from msgspec import Meta, Struct

from surefoot.drivers.driver import Driver
from surefoot.drivers.mounting import Mounting, RollPitchYaw
from surefoot.drivers.scans import DepthImage
from surefoot.robots.description import Position, Robot
from surefoot.robots.signals import NEVER, Readings, Source

REOPEN_PERIOD = 1.0  # s
SILENCE = 2.0  # s without an image after which the camera is opened afresh

Pixels = Annotated[int, Meta(ge=16, le=1920)]


def find_sensor(serial: str) -> Any:
    """The depth sensor of the camera on USB with that serial number, or of the only one. Raises `RuntimeError`."""
    import pyrealsense2

    context = pyrealsense2.context('{"dds": {"enabled": false}}')  # no search for cameras on the network
    cameras = {each.get_info(pyrealsense2.camera_info.serial_number): each for each in context.query_devices()}
    if serial in cameras or (not serial and len(cameras) == 1):
        return cameras[serial or next(iter(cameras))].first_depth_sensor()
    raise RuntimeError(f"set 'serial' to one of: {', '.join(cameras)}" if cameras else "no camera is plugged in")


class RealSense(Driver):
    class Options(Struct, kw_only=True):
        serial: str = ""
        width: Pixels = 424
        height: Pixels = 240
        rate: Annotated[int, Meta(ge=5, le=300)] = 30
        # With no rotation it looks along the base's x axis; a positive pitch looks down.
        position: Position = (0.0, 0.0, 0.0)
        mounting: RollPitchYaw = (0.0, 0.0, 0.0)

    sources = frozenset({Source.DEPTH})

    def __init__(self, options: Options, robot: Robot, where: str) -> None:
        super().__init__(options, robot, where)
        self.resources = [f"realsense:{options.serial}"]
        self._rotation = Mounting(options.mounting).rotation
        self._sensor: Any = None
        self._retry_at = float("inf")
        self._heard = NEVER
        self._image: DepthImage | None = None

    def connect(self) -> None:
        self._retry_at = 0.0

    def _open(self) -> None:
        import pyrealsense2

        sensor, options = find_sensor(self.options.serial), self.options
        modes = {
            (video.width(), video.height(), video.fps()): video
            for video in (
                profile.as_video_stream_profile()
                for profile in sensor.get_stream_profiles()
                if profile.format() == pyrealsense2.format.z16
            )
        }
        profile = modes.get((options.width, options.height, options.rate))
        if profile is None:
            offered = ", ".join("{} x {} at {}".format(*mode) for mode in sorted(modes)[:12])
            raise RuntimeError(f"it has no {options.width} x {options.height} at {options.rate} Hz; it has {offered}")
        self._lens = profile.get_intrinsics()
        self._metres = sensor.get_option(pyrealsense2.option.depth_units)
        self._queue = pyrealsense2.frame_queue(1)  # keeps the newest
        self._sensor = sensor
        sensor.open(profile)
        sensor.start(self._queue)

    def read(self, readings: Readings, now: float) -> None:
        try:
            if self._sensor is not None:
                self._poll(now)
            elif now >= self._retry_at:
                self._heard, self.problem = NEVER, "starting"
                self._open()
        except (RuntimeError, ImportError) as error:  # the latter also for a missing libusb
            self.close()
            remedy = "; install the extra: pip install '.[realsense]'" * isinstance(error, ModuleNotFoundError)
            self.problem, self._retry_at = f"RealSense: {error}{remedy}", now + REOPEN_PERIOD

    def _poll(self, now: float) -> None:
        if frame := self._queue.poll_for_frame():
            counts, lens = np.asarray(frame.get_data()), self._lens
            # A copy, as the camera has few buffers.
            depth = np.where(counts, counts * np.float32(self._metres), np.float32("nan"))
            optics = (lens.fx, lens.fy), (lens.ppx, lens.ppy)
            self._image = DepthImage(now, depth, *optics, self.options.position, self._rotation)
            self._heard, self.problem = now, ""
        elif self._heard == NEVER:  # opening takes seconds, which are no silence
            self._heard = now
        elif now - self._heard > SILENCE:
            self.errors += 1
            raise RuntimeError("the camera went silent")

    def take(self) -> DepthImage | None:
        """The newest image, once."""
        image, self._image = self._image, None
        return image

    def close(self) -> None:
        sensor, self._sensor, self._retry_at = self._sensor, None, float("inf")
        for step in (sensor.stop, sensor.close) if sensor is not None else ():
            with contextlib.suppress(RuntimeError):  # it is unplugged, or never started
                step()

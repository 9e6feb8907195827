"""How a sensor sits on the robot."""

import math
from typing import Annotated

from surefoot.robots import rotations
from surefoot.robots.rotations import Vector
from surefoot.validation import quantity

STANDARD_GRAVITY = 9.80665  # m/s^2 in a g

Turn = Annotated[float, quantity("rad", -6.3, 6.3)]
# The sensor's frame in the base frame: about the base's x, then y, then z axis, as in URDF.
RollPitchYaw = tuple[Turn, Turn, Turn]


class Mounting:
    """Takes what a sensor measures, with its x forward, y left and z up, into the base frame.

    Equal samples give equal results, bit for bit, so that the tick can see a frozen sensor.
    """

    def __init__(self, angles: Vector, position: Vector = (0.0, 0.0, 0.0)) -> None:
        self.rotation = rotations.from_euler(*angles)
        self.position = position
        self._inverse = rotations.inverse(self.rotation)

    def vector(self, x: float, y: float, z: float) -> list[float]:
        return rotations.rotate(self.rotation, (x, y, z))

    def attitude(self, w: float, x: float, y: float, z: float) -> list[float] | None:
        """The base's attitude from the sensor's, or None if that is not a rotation."""
        norm = math.hypot(w, x, y, z)
        if not 0.98 < norm < 1.02:
            return None
        return rotations.multiply((w / norm, x / norm, y / norm, z / norm), self._inverse)

    def pose(self, position: Vector, quaternion: Vector) -> list[float] | None:
        """The base's pose from the sensor's, or None if that is not a pose within 1000 km."""
        attitude = self.attitude(*quaternion)
        if attitude is None or not math.hypot(*position) < 1e6:
            return None
        lever = rotations.rotate(attitude, self.position)
        return [position[0] - lever[0], position[1] - lever[1], position[2] - lever[2], *attitude]

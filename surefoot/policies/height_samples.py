"""Where the ground is sampled around each foot. Training and the robot both use this.

Places on the ground are complex numbers, x + iy. The signal `height_samples` is the ground's height above the base at
each point, so negative; `height_known` is 1 where the map has seen that point, and 0 where the height means nothing.
"""

from collections.abc import Sequence

import numpy as np

from surefoot.robots import kinematics, rotations
from surefoot.robots.description import Robot

RINGS = ((0.08, 4), (0.2, 8), (0.34, 8), (0.52, 12), (0.78, 12))  # radius in m, and points
# One foot's points, with x and y both pointing away from the body: every foot sees the same problem.
PATTERN = np.concatenate([radius * np.exp(2j * np.pi * np.arange(count) / count) for radius, count in RINGS])
CORNERS = np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])  # the signs of x and y for the legs FL, FR, HL and HR
OFFSETS = (CORNERS[:, :1] * PATTERN.real + 1j * CORNERS[:, 1:] * PATTERN.imag).astype(np.complex64)
COUNT = OFFSETS.size


def sample_points(feet: np.ndarray, heading: np.ndarray) -> np.ndarray:
    """(..., 4, points) places, from the feet's places (..., 4) and the base's heading (...) in rad."""
    return feet[..., None] + np.exp(1j * heading)[..., None, None] * OFFSETS


def foot_positions(robot: Robot, angles: Sequence[float]) -> list[list[float]]:
    """In the base frame."""
    return [kinematics.forward(robot, leg, joints, angles)[1] for leg, joints in enumerate(robot.leg_joints)]


def points_around(feet: Sequence[Sequence[float]], pose: Sequence[float]) -> np.ndarray:
    """One robot's (4, points) places, from its feet in the base frame."""
    places = np.array([complex(*rotations.rotate(pose[3:], foot)[:2]) for foot in feet]) + complex(*pose[:2])
    return sample_points(places, np.array(rotations.heading(pose[3:])))

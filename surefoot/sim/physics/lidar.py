"""A spinning lidar on a simulated car. Each ray is cast from where the car is as that ray comes round."""

import math
from collections.abc import Callable

import numpy as np

from surefoot.drivers.scans import Scan
from surefoot.robots.signals import Source

RATE, RAYS, REACH, NOISE = 7.0, 280, 12.0, 0.01  # Hz, a turn, m, m
HALF_TICK = 0.01  # s


class Lidar:
    """A `Scanner`. `ray_cast` is the body's."""

    source = Source.LIDAR

    def __init__(self, ray_cast: Callable[..., np.ndarray], random: np.random.Generator) -> None:
        self._ray_cast, self._random = ray_cast, random
        self._turns = 0
        self._ranges: np.ndarray
        self._begin_turn()

    def take(self, now: float) -> list[Scan]:
        """Call it each tick: it casts the rays that are nearest in time."""
        due = min(RAYS, math.floor(((now + HALF_TICK) * RATE - self._turns) * RAYS))
        fresh = self._ray_cast((0.0, 0.0), self._angles[len(self._ranges) : due], REACH)
        self._ranges = np.append(self._ranges, fresh + self._random.normal(0, NOISE, len(fresh)))
        if due < RAYS:
            return []
        self._turns += 1
        ranges = np.where(np.isfinite(self._ranges), self._ranges, np.nan)
        scan = Scan(self._turns / RATE, 1 / RATE, (0.0, 0.0), self._angles, ranges)
        self._begin_turn()
        return [scan, *self.take(now)]

    def _begin_turn(self) -> None:
        self._angles = (np.arange(RAYS) + self._random.random()) * (-2 * np.pi / RAYS)
        self._ranges = np.empty(0)

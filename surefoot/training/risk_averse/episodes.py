"""Draws each training episode: where the robot starts, what it is told, and what is wrong with its map."""

from typing import Annotated

import numpy as np
import torch
from msgspec import Meta, Struct
from torch import Tensor

from surefoot.sim.worlds.terrain import Box
from surefoot.training.learning.ppo import Fraction
from surefoot.training.risk_averse.field import Field, array, places
from surefoot.training.risk_averse.park import KINDS, LEVELS, Park
from surefoot.training.risk_averse.sight import REGIONS

COMMANDS = ((-1.0, 1.0), (-0.5, 0.5), (-1.0, 1.0))  # vx, vy in m/s; yaw rate in rad/s
KIND_SHARES = (0.2, 0.1, 0.17, 0.36, 0.17)
HIDING = (0.25, 0.55)  # the intensities between which a region's chance of hiding its ground rises from 0 to 1
HOLDS = (1, 5, 5, 5, 10, 10**9)  # steps for which a region's scatter stays the same
EMPTY_GROUND = -200j  # from a pit to a place with nothing around
BLIND_PITS = 0.7  # of the episodes with covered cameras
BLIND_TIME = 7.0  # s; long, so that it learns to keep waiting
BLIND_WALK = 0.7  # m; any farther, and walking blind over empty ground would be most of what happens


class Mix(Struct, kw_only=True):
    """Shares of the episodes. The rest walk the lanes."""

    obstacles: Fraction  # begin near a pit or a wall, or on an island
    noisy: Fraction = 0.0  # head for a noisy region
    covered: Fraction = 0.0  # begin near a pit or on empty ground, with cameras covered
    pits: Fraction = 0.5  # of the noisy ones: there is a pit
    seconds: Annotated[float, Meta(ge=1, le=12)] = 8.0


class Episodes:
    def __init__(self, field: Field, park: Park, mix: Mix, seed: int) -> None:
        self.field, self.park, self.mix = field, park, mix
        self._random = np.random.default_rng(seed)
        self.levels = np.zeros(field.count, int)
        self._graded = np.zeros(field.count, bool)  # on a lane whose level matters
        self._bearings = np.array([camera.mounting[2] for camera in field.anatomy.robot.simulation.cameras])

    def grade(self, rows: Tensor, tracking: Tensor, fell: Tensor) -> None:
        """The curriculum: a robot that kept up moves to a harder level, and one that fell or stuck to an easier."""
        chosen = array(rows)
        change = np.where(array(fell | (tracking < 0.55)), -1, array(tracking > 0.72))
        levels = np.maximum(self.levels[chosen] + change * self._graded[chosen], 0)
        self.levels[chosen] = np.where(levels < LEVELS, levels, self._random.integers(LEVELS // 4, LEVELS, len(chosen)))

    def begin(self, rows: Tensor) -> None:
        field, random = self.field, self._random
        field.draw_commands(rows, COMMANDS)
        commands = array(field.command[rows])
        for row, command in zip(rows.tolist(), commands, strict=True):
            if (draw := random.random()) < 0.4:
                command[:] = random.uniform(0.3, 1.0), 0, 0
            elif draw < 0.5:
                command[:] = 0, 0, random.uniform(-1, 1)
            course = np.arctan2(command[1], command[0])
            field.sight.spoil(row)
            field.start[row], bearing = self._draw_start(row, course)
            field.start_heading[row] = bearing - course
        field.command[rows] = torch.from_numpy(commands).to(field.device)
        field.reset(rows)

    def over(self, age: Tensor) -> Tensor:
        field, seconds = self.field, array(age)
        blind_over = (seconds > BLIND_TIME) | (np.abs(places(field.state.position) - field.start) > BLIND_WALK)
        return field.tensor(np.where(field.sight.covered.any(1), blind_over, seconds > self.mix.seconds)).bool()

    def _draw_start(self, row: int, course: float) -> tuple[complex, float]:
        """The place, and the direction in which the command should lead. `course` is that on the robot."""
        random, mix, park = self._random, self.mix, self.park
        obstacles, noisy, covered = np.cumsum([mix.obstacles, mix.noisy, mix.covered])
        draw, number = random.random(), random.integers(len(park.pits))
        self._graded[row] = False
        if draw >= covered:
            return self._lane(row)
        if draw < obstacles * 0.25:
            return _centre(park.islands[number]), random.uniform(-np.pi, np.pi)
        if draw < obstacles:
            return self._approach((park.walls if draw < obstacles * 0.55 else park.pits)[number], 0)
        pit, shift = (
            park.pits[number],
            0 if random.random() < (mix.pits if draw < noisy else BLIND_PITS) else EMPTY_GROUND,
        )
        if draw >= noisy:
            # Mostly the cameras that face where it is told to go, and sometimes others too.
            hidden = random.uniform(-np.pi, np.pi, random.choice([1, 1, 1, 2, 4]))
            hidden[0] = course if random.random() < 0.8 else hidden[0]
            self.field.sight.covered[row] = (np.cos(self._bearings[:, None] - hidden) > 0.7).any(1)
            return self._approach(pit, shift, (0.6, random.choice([0.85, 0.85, 1.5])))
        intensity, margin = random.random(), random.uniform(0, 0.08) * np.array([-1, 1])
        hides = random.uniform(*HIDING) < intensity
        self._add_region(row, 0, pit.x + margin, pit.y + margin + np.imag(shift), intensity, hides)
        return self._approach(pit, shift)

    def _lane(self, row: int) -> tuple[complex, float]:
        random = self._random
        kind = KINDS[random.choice(len(KINDS), p=KIND_SHARES)]
        self._graded[row] = kind in ("blocks", "steps", "stairs")
        place = self.park.entrance(kind, self.levels[row]) + complex(*random.uniform(-0.08, 0.08, 2))
        if self.mix.noisy:
            for slot in range(random.integers(REGIONS + 1)):
                centre, size = place + complex(*random.uniform(-4, 4, 2)), random.uniform(0.4, 1.5, (2, 1)) * [-1, 1]
                self._add_region(row, slot, centre.real + size[0], centre.imag + size[1], random.uniform(0, HIDING[0]))
        spread = 0.45 if kind in ("steps", "stairs") else np.pi
        return place, np.pi * random.integers(2) + random.normal(0, spread)

    def _approach(self, box: Box, shift: complex, distances: tuple[float, float] = (0.8, 1.8)) -> tuple[complex, float]:
        """From outside one side of the box, mostly towards it."""
        random = self._random
        side, halves = random.integers(4), (np.ptp(box.x) / 2, np.ptp(box.y) / 2)
        depth, breadth = halves[side % 2], halves[1 - side % 2]
        offset = complex(depth + random.uniform(*distances), random.uniform(-1, 1) * (breadth + 0.2))
        bearing = np.pi * (1 + side / 2) + random.normal(0, random.choice([0.1, 0.5, 1.0]))
        return _centre(box) + shift + offset * 1j**side, bearing

    def _add_region(
        self, row: int, slot: int, x: np.ndarray, y: np.ndarray, intensity: float, hides: bool = False
    ) -> None:
        hold, offset = HOLDS[self._random.integers(len(HOLDS))], self._random.normal(0, 0.06)
        self.field.sight.regions[row, slot] = x, y, intensity, hides, hold, offset


def _centre(box: Box) -> complex:
    return complex(sum(box.x), sum(box.y)) / 2

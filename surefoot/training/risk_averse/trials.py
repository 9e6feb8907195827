"""The evaluation's trials. Each runs an exported model, on ground and with seeds that training never used."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import torch
from torch import Tensor

from surefoot.policies.model import Model
from surefoot.sim.worlds.terrain import Box, Terrain
from surefoot.training import statistics
from surefoot.training.risk_averse.episodes import Episodes, Mix
from surefoot.training.risk_averse.field import Field, array, places
from surefoot.training.risk_averse.gait import HEIGHT_RANGE, POINTS
from surefoot.training.risk_averse.park import LEVELS, Park
from surefoot.training.risk_averse.settings import CONDITIONS
from surefoot.training.tasks import Request
from surefoot.training.walking.anatomy import Anatomy
from surefoot.training.walking.settings import PERIOD

SEED = 1 << 40  # added to the request's, so that no training run has met it
SPEED = 0.7  # m/s
PATIENCE = 60.0  # s for which a refusal must last
POOL = 256  # robots that run side by side
PIT = Box((0.0, 3.0), (-20.0, 20.0), -0.8)
FRAME_STEPS = 5  # of the policy, between two maps
STEP_TIME, STEP_TOP = 8.0, 1.2  # s to get the base this many metres past the edge


class Walkers:
    """A field of robots under one exported model."""

    def __init__(
        self, path: Path, anatomy: Anatomy, terrain: Terrain, count: int, request: Request, substeps: int = 4
    ) -> None:
        conditions = msgspec.structs.replace(CONDITIONS, push=0.0, substeps=substeps)
        self.field = Field(anatomy, conditions, terrain, count, SEED + request.seed, request)
        self.model, self.random = Model(path, count), np.random.default_rng(SEED + request.seed)
        self.heights: Callable[[np.ndarray], dict[str, Tensor]] = self.field.mapped_heights

    def start(
        self,
        rows: np.ndarray,
        place: complex | np.ndarray,
        heading: float | np.ndarray,
        command: Sequence[float] | np.ndarray,
    ) -> None:
        field, chosen = self.field, torch.as_tensor(rows, device=self.field.device)
        field.start[rows], field.start_heading[rows], field.command[chosen] = place, heading, field.tensor(command)
        for row in rows:
            field.sight.spoil(row)
        field.reset(chosen)
        for memory in self.model.memory.values():
            memory[rows] = 0

    def step(self) -> None:
        field, model = self.field, self.model
        self.points = field.points()
        for name, values in (field.sense() | self.heights(self.points)).items():
            model.inputs[name][:] = array(values)
        self.truth = field.true_heights(self.points)
        model.step()
        field.step(field.tensor(model.outputs["joint_target"]))

    def run(self, seconds: float) -> Iterator[float]:
        """Gives the time after each step. `fell` says who has been down so far."""
        self.fell = np.zeros(self.field.count, bool)
        for step in range(1, round(seconds / PERIOD) + 1):
            self.step()
            self.fell |= array(self.field.down)
            yield step * PERIOD


class Caution(msgspec.Struct):
    intensity: float
    refused: statistics.Share
    fell: statistics.Share


def caution(
    path: Path, anatomy: Anatomy, intensities: Sequence[float], runs: int, request: Request, seconds: float = PATIENCE
) -> list[Caution]:
    """Walks at a noisy region that reads as level ground and hides a pit.

    Until a foot is in the region, nothing tells it from the paper's flat one, so each run serves both measures.
    """
    pending = list(np.repeat(np.arange(len(intensities)), runs))
    walkers = Walkers(path, anatomy, Terrain(boxes=[PIT]), min(POOL, len(pending)), request, CONDITIONS.substeps)
    field, random, count = walkers.field, walkers.random, walkers.field.count
    case, age, entered = np.full(count, -1), np.zeros(count), np.zeros(count, bool)
    tally = np.zeros((len(intensities), 2), int)
    free = np.arange(count)
    while pending or (case >= 0).any():
        if len(free):
            walkers.start(
                free, -random.uniform(1.4, 2.0, len(free)), random.uniform(-0.3, 0.3, len(free)), (SPEED, 0, 0)
            )
            age[free], entered[free] = 0, False
            for row in free:
                if pending:
                    case[row] = pending.pop()
                    field.sight.regions[row, 0] = PIT.x, PIT.y, intensities[case[row]], True, FRAME_STEPS, 0
                else:
                    field.command[row] = 0
        walkers.step()
        age += PERIOD
        fell = array(field.down)
        entered |= places(field.state.foot_position).real.max(1) >= PIT.x[0]
        free = np.flatnonzero((case >= 0) & (fell | (age > seconds - PERIOD / 2)))
        np.add.at(tally, case[free], np.stack([~fell & ~entered, fell], 1)[free])
        case[free] = -1
    return [
        Caution(intensity, statistics.share(refused, runs), statistics.share(falls, runs))
        for intensity, (refused, falls) in zip(intensities, tally, strict=True)
    ]


class Tracking(msgspec.Struct):
    command: Sequence[float]
    speed_error: statistics.Mean  # m/s between the command and a run's mean velocity
    turn_error: statistics.Mean
    upright: statistics.Share
    fastest_joint: float  # rad/s


def tracking(
    path: Path, anatomy: Anatomy, commands: Sequence[Sequence[float]], runs: int, request: Request
) -> list[Tracking]:
    """Clean level ground: 1.5 s to get going, and then 4 s that count."""
    walkers = Walkers(path, anatomy, Terrain(), len(commands) * runs, request)
    field, velocities, fastest = walkers.field, [], np.zeros(walkers.field.count)
    walkers.start(
        np.arange(field.count), 0, walkers.random.uniform(-np.pi, np.pi, field.count), np.repeat(commands, runs, 0)
    )
    for time in walkers.run(5.5):
        velocities += [field.velocity] if time > 1.5 else []
        fastest = np.maximum(fastest, array(field.state.joint_velocity.abs().amax(1)))
    errors = array(torch.stack(velocities).mean(0) - field.command).reshape(-1, runs, 3)
    return [
        Tracking(
            command,
            statistics.mean(np.hypot(error[:, 0], error[:, 1])),
            statistics.mean(np.abs(error[:, 2])),
            statistics.share((~fell).sum(), runs),
            float(speeds.max()),
        )
        for command, error, fell, speeds in zip(
            commands, errors, walkers.fell.reshape(-1, runs), fastest.reshape(-1, runs), strict=True
        )
    ]


class Climb(msgspec.Struct):
    height: float  # m; negative is a step down
    climbed: statistics.Share
    fell: statistics.Share


def climbs(path: Path, anatomy: Anatomy, heights: Sequence[float], runs: int, request: Request) -> list[Climb]:
    lanes = 10.0 * np.arange(len(heights))
    boxes = [
        Box((0.0, 9.0) if height > 0 else (-9.0, 0.0), (lane - 4, lane + 4), abs(height))
        for lane, height in zip(lanes, heights, strict=True)
    ]
    walkers = Walkers(path, anatomy, Terrain(boxes=boxes), len(heights) * runs, request)
    field, random, count = walkers.field, walkers.random, walkers.field.count
    start = 1j * lanes.repeat(runs) - random.uniform(1.0, 1.6, count)
    walkers.start(np.arange(count), start, random.uniform(-0.3, 0.3, count), (SPEED, 0, 0))
    over = np.zeros(count, bool)
    for _ in walkers.run(STEP_TIME):
        over |= array(field.state.position[:, 0] > STEP_TOP)
        if (over | walkers.fell).all():
            break
    return [
        Climb(height, statistics.share((done & ~fell).sum(), runs), statistics.share(fell.sum(), runs))
        for height, done, fell in zip(heights, over.reshape(-1, runs), walkers.fell.reshape(-1, runs), strict=True)
    ]


class Errors(NamedTuple):
    scores: np.ndarray  # (robots, samples) each height's error over its deviation; NaN once the robot is down
    known: np.ndarray
    noisy: np.ndarray


def height_errors(path: Path, anatomy: Anatomy, runs: int, request: Request) -> Errors:
    """Five seconds in a park of its own, with every kind of episode."""
    park = Park(SEED + request.seed)
    walkers = Walkers(path, anatomy, park.terrain, runs, request)
    field, model, rows = walkers.field, walkers.model, []
    episodes = Episodes(field, park, Mix(obstacles=0.15, noisy=0.25, covered=0.15, pits=0.25), SEED + request.seed)
    episodes.levels[:] = np.arange(runs) % LEVELS
    episodes.begin(field.everyone)
    regions = field.sight.regions[:, :, None]
    for step, _ in enumerate(walkers.run(5.0), 1):
        if step % 10 == 0:
            # The ensemble speaks only of the metre above and below the feet.
            level = array(field.state.foot_position[..., 2] - field.state.position[:, 2:]).repeat(POINTS, 1)
            truth = np.clip(array(walkers.truth), level - HEIGHT_RANGE, level + HEIGHT_RANGE)
            scores = np.abs(truth - model.outputs["height_estimate"]) / model.outputs["height_deviation"]
            x, y = walkers.points.real[:, None], walkers.points.imag[:, None]
            inside = (
                (regions["x"][..., 0] <= x)
                & (x < regions["x"][..., 1])
                & (regions["y"][..., 0] <= y)
                & (y < regions["y"][..., 1])
            )
            rows.append(
                (np.where(walkers.fell[:, None], np.nan, scores), model.inputs["height_known"] > 0, inside.any(1))
            )
    return Errors(*(np.hstack(column) for column in zip(*rows, strict=True)))

"""A TOML terrain: boxes and pits on flat ground."""

import itertools
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct, field

from surefoot import files, validation
from surefoot.errors import InputError

EXTENT = 1000.0  # m from the origin to the edge of the ground
MAX_BOXES = 1000
MAX_NOISE_REGIONS = 200
MAX_RECTANGLES = 5000  # of equal height, once the boxes have cut each other up; each is a block in the physics
NOISE_DEVIATION = 0.3  # m; of each cell of the elevation map, at an intensity of 1
Coordinate = Annotated[float, validation.quantity("m", -EXTENT, EXTENT)]


class Region(Struct):
    x: tuple[Coordinate, Coordinate]
    y: tuple[Coordinate, Coordinate]


class Box(Region):
    height: Annotated[float, validation.quantity("m", -5, 5)]  # negative digs a pit


class Noise(Region):
    """Scrambles the height samples that fall here; 1 is the strongest in training."""

    intensity: Annotated[float, Meta(ge=0, le=2)]
    hides: bool = False  # under its noise it reads as level ground, whatever is there


class Terrain(Struct):
    version: Literal[1] = 1
    boxes: Annotated[list[Box], Meta(max_length=MAX_BOXES)] = field(default_factory=list, name="box")
    noise: Annotated[list[Noise], Meta(max_length=MAX_NOISE_REGIONS)] = []

    def height(self, x: float, y: float) -> float:
        """Later boxes override earlier ones."""
        inside = (box for box in reversed(self.boxes) if box.x[0] <= x <= box.x[1] and box.y[0] <= y <= box.y[1])
        return next((box.height for box in inside), 0.0)


def load_terrain(path: Path) -> Terrain:
    terrain = validation.convert(files.read_toml(path), Terrain, str(path))
    for table, regions in (("box", terrain.boxes), ("noise", terrain.noise)):
        for number, region in enumerate(regions, 1):
            for key, (low, high) in (("x", region.x), ("y", region.y)):
                if not low < high:
                    raise InputError(f"{path}: {table} {number}: {key} must rise, as in [2.0, 4.0]")
    if (count := len(rectangles(terrain))) > MAX_RECTANGLES:
        raise InputError(f"{path}: box: they cut the ground into {count:,} rectangles; the limit is {MAX_RECTANGLES:,}")
    return terrain


def rectangles(terrain: Terrain) -> list[tuple[tuple[float, float], tuple[float, float], float]]:
    """The whole ground as x, y and height of rectangles that do not overlap."""
    xs = sorted({-EXTENT, EXTENT, *(edge for box in terrain.boxes for edge in box.x)})
    ys = sorted({-EXTENT, EXTENT, *(edge for box in terrain.boxes for edge in box.y)})
    heights = np.zeros((len(xs) - 1, len(ys) - 1))
    for box in terrain.boxes:
        heights[xs.index(box.x[0]) : xs.index(box.x[1]), ys.index(box.y[0]) : ys.index(box.y[1])] = box.height
    spans: dict[tuple[tuple[float, float], float], list[list[float]]] = {}
    for (left, right), column in zip(itertools.pairwise(xs), heights, strict=True):
        steps = np.flatnonzero(column[1:] != column[:-1]) + 1
        for first, after in itertools.pairwise([0, *steps.tolist(), len(column)]):
            along_x = spans.setdefault(((ys[first], ys[after]), float(column[first])), [])
            if along_x and along_x[-1][1] == left:
                along_x[-1][1] = right
            else:
                along_x.append([left, right])
    return [((left, right), y, top) for (y, top), along_x in spans.items() for left, right in along_x]

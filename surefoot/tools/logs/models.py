"""The models among a log's attachments."""

import contextlib

from surefoot.errors import InputError
from surefoot.policies.manifest import Manifest
from surefoot.policies.model import Model
from surefoot.robots.description import Robot


def manifests(robot: Robot) -> dict[int, Manifest]:
    """By the stage's index. The `model` of another package's stage may be any kind of file, and is then left out."""
    found = {}
    for index, stage in enumerate(robot.stages):
        if "model" in stage:
            with contextlib.suppress(InputError):
                found[index] = Model(stage["model"]).manifest
    return found

"""Checks a [[driver]] table against its robot: which joint is on which drive, and the timing."""

from collections.abc import Sequence

from surefoot import validation
from surefoot.errors import InputError, suggestion
from surefoot.robots.description import Robot


def joint_indices(names: Sequence[str], robot: Robot, where: str) -> list[int]:
    known = robot.joint_names
    for name in names:
        if name not in known:
            raise InputError(f"{where}: the robot has no joint '{name}'{suggestion(name, known)}")
    validation.refuse_repeats(list(names), f"{where}: joint")
    return [known.index(name) for name in names]


def check_ids(ids: Sequence[int], where: str) -> None:
    validation.refuse_repeats(list(map(str, ids)), f"{where}: id")


def check_timeout(timeout: float, robot: Robot, where: str) -> None:
    """A drive's own watchdog must leave the guardian time to reach it first."""
    least = robot.safety.heartbeat_timeout + 2 / robot.rate
    if timeout < least:
        raise InputError(f"{where}: timeout must be at least {least:g} s: the heartbeat_timeout and two periods")


def check_sample_rate(rate: float, timeout: float, name: str, where: str) -> None:
    """Refuses a sensor so slow that one lost sample would stop the robot."""
    if timeout < 2.5 / rate:
        raise InputError(f"{where}: samples come at {rate:g} Hz, so [safety] {name} must be at least {2.5 / rate:g} s")

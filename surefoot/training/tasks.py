"""The tasks behind `surefoot train` and `surefoot eval`."""

import importlib
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from surefoot.errors import InputError, suggestion

# Each package has a module `train` with `train(request)`, and a module `evaluate` with `evaluate(request)`.
PACKAGES = {
    "solo8-walk": "surefoot.training.walking",
    "anymal-walk": "surefoot.training.walking",
    "walk": "surefoot.training.walking",
    "solo8": "surefoot.training.fault_tolerance",
    "fault-tolerant": "surefoot.training.fault_tolerance",
    "anymal": "surefoot.training.risk_averse",
    "f1tenth": "surefoot.training.car",
    "rosmaster": "surefoot.training.car",
    "guard": "surefoot.training.guard",
    "reach": "surefoot.training.reach",
    "simulator": "surefoot.training.simulators",  # only to evaluate
}
RANK_STRIDE = 1_000_003  # between the seeds of ranks, so that they do not meet those of other runs


@dataclass(frozen=True, kw_only=True)
class Request:
    task: str  # as typed, such as "reach:air3d"
    out: Path  # the folder for everything that the job writes
    seed: int = 0
    minutes: float | None = None  # training's budget; None for the task's own
    model: Path | None = None  # what to evaluate: a training run's folder; None for the shipped model
    robot: str | None = None  # a user's robot file, for the tasks that take one
    episodes: int | None = None  # evaluation's count for each case; None for the protocol's
    device: str = "cpu"  # torch's name; `perform` has checked it
    simulator: str = "mujoco"  # for the legged tasks; see `simulators.back_end`
    settings: dict[str, Any] = field(default_factory=dict)  # from `--set KEY=VALUE`; check with `validation.convert`


def default_simulator(action: str, task: str) -> str:
    """The tasks on level ground train on the fastest simulator, and are scored on another."""
    package = PACKAGES.get(task.lower(), "").rpartition(".")[2]
    return "flat" if action == "train" and package in ("walking", "fault_tolerance", "guard") else "mujoco"


def perform(action: str, request: Request) -> dict[str, Any]:
    """Runs `action`, "train" or "evaluate". The result is a summary that JSON can carry."""
    family = request.task.partition(":")[0].lower()
    if family not in PACKAGES:
        raise InputError(f"unknown task '{request.task}'{suggestion(family, PACKAGES)}")
    if (family, action) == ("simulator", "train"):
        raise InputError("'simulator' has nothing to train; `surefoot eval simulator` checks a simulator")
    if request.simulator != "mujoco" and PACKAGES[family].endswith((".car", ".reach")):
        raise InputError(f"--sim: only the legged tasks have a choice of simulator, and '{request.task}' is not one")
    job = getattr(importlib.import_module(f"{PACKAGES[family]}.{action}"), action)
    from surefoot.training import devices, ranks, robot_file  # slow to import, and `--help` comes by this module

    if action == "train":
        robot_file.check_folder(request.out, request.robot)
    device = devices.usable_device(request.device)
    request = replace(request, device=str(device))
    with ranks.joined(device):
        if not ranks.index():
            return job(request)
        # Every rank runs the same code, so that none misses an exchange. Only the first one's files are kept.
        with tempfile.TemporaryDirectory(prefix="surefoot-rank-") as scratch:
            return job(replace(request, out=Path(scratch), seed=(request.seed + RANK_STRIDE * ranks.index()) % 2**32))

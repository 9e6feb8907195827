"""Many copies of one legged robot, stepped together."""

import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from surefoot.training.simulators.simulator import Simulator

BACK_ENDS = {
    "mujoco": "mujoco_batch:MujocoBatch",
    "flat": "flat_ground.simulator:FlatGround",
    "warp": "warp:MujocoWarp",
    "isaacgym": "isaac_gym.client:IsaacGym",
}


def back_end(name: str) -> "type[Simulator]":
    """`name` is a key of BACK_ENDS."""
    return pkgutil.resolve_name(f"{__name__}.{BACK_ENDS[name]}")

"""The part of a tick that depends on the kind of robot."""

from collections.abc import Mapping
from typing import Protocol

from surefoot.policies.stage import Signals
from surefoot.robots.signals import Commands, Frame
from surefoot.runtime.records import Inputs, Mode

Found = dict[str, str]  # keys of `faults.TABLE`, each with a detail for the operator


class Controller(Protocol):
    """Built as `Controller(robot, sources, pipeline)`, which raises InputError if they do not fit together.

    Each tick calls `observe`, then `act` unless the robot is off or stopping. A stop is not the controller's job:
    `safe_stop.SafeStop` does it, from the last commands, so that the guardian can do the same.
    """

    command_ranges: list[tuple[float, float]]  # vx, vy, yaw rate

    def leg_status(self) -> list[int]: ...

    def observe(self, inputs: Inputs, mode: Mode, found: Found) -> None:
        """Updates the estimates, and adds the faults of this kind of robot to `found`.

        The tick itself checks the operator, the loop, the IMU, the battery, temperatures and the frames' age.
        """

    def blockers(self, inputs: Inputs) -> list[str]:
        """Reasons beyond the faults not to arm now."""

    def enter(self, mode: Mode, inputs: Inputs) -> None:
        """Called as each mode begins."""

    def act(
        self, inputs: Inputs, mode: Mode, command: list[float], frames: Mapping[str, Frame], found: Found
    ) -> tuple[Commands, Signals | None]:
        """The limited commands, and the signals if the stages ran. A fault added to `found` acts in this very tick.

        `command` is the velocity to follow. It is zero, and `inputs.intent.action` empty, unless somebody is driving.
        """

    def finished(self, inputs: Inputs, mode: Mode, elapsed: float) -> bool:
        """Whether a passing mode is over, `elapsed` seconds in. A car ends rising and lowering at once."""

    def snapshot(self) -> bytes:
        """All its state, apart from the pipeline's."""

    def restore(self, snapshot: bytes) -> None: ...

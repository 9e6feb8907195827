"""The position, slew, speed and torque limits of the joints: the last thing between a target and a drive."""

from collections.abc import Sequence
from typing import Any

from surefoot.robots.description import Robot
from surefoot.robots.signals import Commands, shared


class Limits:
    def __init__(self, robot: Robot) -> None:
        self._joints: list[tuple[Any, ...]] = [
            (index, *map(shared, (joint.lower, joint.upper, -joint.max_torque, joint.max_torque)))
            for index, joint in enumerate(robot.joints)
        ]
        self._slews = [joint.max_slew for joint in robot.joints]
        self._speeds = [joint.max_speed for joint in robot.joints]
        self._least = min(self._slews), min(self._speeds), robot.safety.tracking_error

    def clamp(self, angles: Sequence[float]) -> list[float]:
        return [min(max(angle, joint[1]), joint[2]) for angle, joint in zip(angles, self._joints, strict=True)]

    def apply(
        self,
        commands: Commands,
        previous: Sequence[float],
        angles: Sequence[float],
        speeds: Sequence[float],
        step: float,
    ) -> tuple[list[int], list[int]]:
        """Limits `commands` in place. Returns the joints whose targets were beyond their range, and those that lag.

        Everything given must be finite, since a clamp turns NaN into an end stop. `previous` is the target of `step`
        seconds ago. Torque is limited through the gains: moving the target instead could break the other limits.
        """
        targets, stiffness, damping = commands.position, commands.stiffness, commands.damping
        if len(targets) != len(self._joints):
            raise ValueError(f"{len(targets)} targets for {len(self._joints)} joints")
        # Within the strictest joint's slew and speed, a joint's own need not be looked up.
        slew, fast, ahead = self._least
        onward = slew * step
        clamped, lagging, backward, reverse, behind = [], [], -onward, -fast, -ahead
        for index, lower, upper, least_torque, most_torque in self._joints:
            target, speed = targets[index], speeds[index]
            if not lower <= target <= upper:
                targets[index] = target = lower if target < lower else upper
                clamped.append(index)
            move = target - previous[index]
            if not backward <= move <= onward and not abs(move) <= (reach := self._slews[index] * step):
                targets[index] = target = previous[index] + (-reach if move < 0 else reach)
            error = target - angles[index]
            if not behind <= error <= ahead:
                lagging.append(index)
            spring = stiffness[index] * error
            if not reverse <= speed <= fast and abs(speed) > self._speeds[index] and spring * speed > 0:
                stiffness[index] = spring = 0.0
            torque = spring - damping[index] * speed
            if not least_torque <= torque <= most_torque:
                scale = most_torque / abs(torque)
                stiffness[index] *= scale
                damping[index] *= scale
        return clamped, lagging

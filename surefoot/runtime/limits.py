"""The position, slew, speed and torque limits of the joints: the last thing between a target and a drive."""

from collections.abc import Sequence
from typing import Any

from surefoot.robots.description import Robot
from surefoot.robots.signals import Commands, shared


class Limits:
    def __init__(self, robot: Robot) -> None:
        self._joints: list[tuple[Any, ...]] = [
            (index, *map(shared, (joint.lower, joint.upper, joint.max_slew, joint.max_speed, joint.max_torque)))
            for index, joint in enumerate(robot.joints)
        ]
        self._tracking_error = robot.safety.tracking_error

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
        clamped, lagging, ahead, behind = [], [], self._tracking_error, -self._tracking_error
        if len(targets) != len(self._joints):
            raise ValueError(f"{len(targets)} targets for {len(self._joints)} joints")
        for index, lower, upper, slew, max_speed, max_torque in self._joints:
            target, before, speed = targets[index], previous[index], speeds[index]
            if not lower <= target <= upper:
                targets[index] = target = lower if target < lower else upper
                clamped.append(index)
            reach = slew * step
            if not -reach <= target - before <= reach:
                targets[index] = target = before - reach if target < before else before + reach
            error = target - angles[index]
            if not behind <= error <= ahead:
                lagging.append(index)
            spring = stiffness[index] * error
            if not -max_speed <= speed <= max_speed and spring * speed > 0:
                stiffness[index] = spring = 0.0
            torque = spring - damping[index] * speed
            if not -max_torque <= torque <= max_torque:
                scale = max_torque / abs(torque)
                stiffness[index] *= scale
                damping[index] *= scale
        return clamped, lagging

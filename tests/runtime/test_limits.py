import math

import pytest
from msgspec.structs import replace

from surefoot.robots.signals import Commands
from surefoot.runtime.limits import Limits
from surefoot.sim.emulators.bench import bench_robot

ROBOT = bench_robot({})  # each joint: -2 to 2 rad, 30 rad/s, 1.5 N m, and a slew of 100 rad/s
STEP = 0.002


def limited(target, *, before=None, angle=None, speed=0.0, stiffness=2.0, damping=0.0):
    """The knee's target, stiffness and damping after the limits, and the joints that were clamped."""
    commands = Commands(position=[0.5, target], stiffness=[3.0, stiffness], damping=[0.1, damping])
    before, angle = (target if value is None else value for value in (before, angle))
    clamped, _ = Limits(ROBOT).apply(commands, [0.5, before], [0.5, angle], [0.0, speed], STEP)
    assert (commands.position[0], commands.stiffness[0], commands.damping[0]) == (0.5, 3.0, 0.1)
    return commands.position[1], commands.stiffness[1], commands.damping[1], clamped


def test_no_target_goes_out_unchecked():
    commands = Commands(position=[0.0, 0.0, 99.0], stiffness=[1.0] * 3, damping=[0.0] * 3)
    with pytest.raises(ValueError, match="3 targets for 2 joints"):
        Limits(ROBOT).apply(commands, [0.0] * 2, [0.0] * 2, [0.0] * 2, STEP)


@pytest.mark.parametrize("given", ["before", "angle", "speed"])
def test_what_is_no_number_spoils_the_command_and_is_never_taken_as_within_the_limits(given):
    assert math.isnan(sum(limited(1.0, **{given: math.nan})[:3]))


@pytest.mark.parametrize("sign", [1, -1])
class TestEitherWay:
    def test_position(self, sign):
        assert limited(sign * 2.0) == (sign * 2.0, 2.0, 0.0, [])
        assert limited(sign * 7.0, before=sign * 1.9, angle=sign * 1.9) == (sign * 2.0, 2.0, 0.0, [1])
        assert Limits(ROBOT).clamp([sign * 3.0, sign * 1.0]) == [sign * 2.0, sign * 1.0]

    def test_a_joint_lags_only_beyond_the_tracking_error(self, sign):
        for error, lagging in ((0.8, []), (0.801, [1])):
            commands = Commands(position=[0.0, sign * error], stiffness=[1.0] * 2, damping=[0.0] * 2)
            assert Limits(ROBOT).apply(commands, commands.position[:], [0.0] * 2, [0.0] * 2, STEP) == ([], lagging)

    def test_slew(self, sign):
        assert limited(1 + sign * 0.19, before=1.0)[0] == 1 + sign * 0.19
        # The torque is judged by the target that goes out, not by the one that was asked for.
        assert limited(1 + sign * 0.9, before=1.0, angle=1.0) == (pytest.approx(1 + sign * 0.2), 2.0, 0.0, [])

    def test_a_joint_has_its_own_slew_and_speed_beside_a_stricter_one(self, sign):
        hip, knee = ROBOT.joints
        limits = Limits(replace(ROBOT, joints=[replace(hip, max_slew=10.0, max_speed=3.0), knee]))
        commands = Commands(position=[sign * 0.1] * 2, stiffness=[1.0] * 2, damping=[0.0] * 2)
        limits.apply(commands, [0.0] * 2, [0.0] * 2, [sign * 4.0] * 2, STEP)
        assert (commands.position, commands.stiffness) == ([sign * 0.02, sign * 0.1], [0.0, 1.0])

    def test_speed_takes_away_only_a_spring_that_would_add_to_it(self, sign):
        assert limited(sign * 0.01, angle=0.0, speed=sign * 30.0)[1] == 2.0
        assert limited(sign * 0.01, angle=0.0, speed=sign * 30.1)[1] == 0.0
        assert limited(sign * 0.01, angle=0.0, speed=sign * -30.1)[1] == 2.0
        assert limited(0.0, speed=sign * 30.1)[1] == 2.0
        assert limited(sign * 1.0, angle=0.0, speed=sign * 40.0, damping=0.1)[1:3] == (0.0, pytest.approx(1.5 / 40))

    def test_torque_scales_both_gains(self, sign):
        assert limited(sign * 1.0, angle=sign * 0.25)[1] == 2.0
        gains = limited(sign * 1.5, angle=sign * 0.5, speed=sign * -10.0, damping=0.1)[1:3]
        assert gains == pytest.approx((1.0, 0.05))

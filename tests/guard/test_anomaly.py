"""The shipped SOLO8's ensemble, in the real tick."""

import pytest
from msgspec.structs import replace

from surefoot.robots.loading import load_robot
from surefoot.sim.injection import LegFault
from surefoot.sim.lockstep import Simulation

WALK = (0.6, 0.0, 0.0)


def load(body):
    """As heavy as the robot itself."""
    body.model.body_mass[body.base] += 2.2


def ice(body):
    body.model.geom_friction[:, 0] = 0.1


def snag(body):
    for joint in ("HL_HFE", "HL_KFE"):
        body.model.joint(joint).frictionloss += 0.75


def alarmed(samples):
    return any("uncertain" in sample.record.status.faults for sample in list(samples))


def meet(condition, seconds, robot=None, command=WALK):
    simulation = Simulation(robot or load_robot("solo8"))
    simulation.prepare()
    assert not alarmed(simulation.run(command, 1.5))
    condition(simulation.body)
    return simulation, [sample.record.status for sample in simulation.run(command, seconds)]


@pytest.mark.parametrize(("condition", "cause"), [(load, "load"), (ice, "slippery"), (snag, "HL leg")])
def test_within_a_second_it_says_what_is_strange(condition, cause):
    first = next(status for status in meet(condition, 1.0, command=(1.0, 0.0, 0.0))[1] if status.faults)
    assert first.faults == ["uncertain"]
    assert cause in first.details[0]


def test_it_slows_then_stands_and_obeys_an_override():
    simulation, statuses = meet(load, 2.5)
    assert list(dict.fromkeys(round(status.command[0], 2) for status in statuses)) == [0.6, 0.24, 0.0]

    simulation.intent = replace(simulation.intent, override=True)
    list(simulation.run(WALK, 0.1))
    simulation.intent = replace(simulation.intent, hold=1)
    *_, last = (record for record in (simulation.drive(WALK) for _ in range(700)) if record.signals)
    assert "overridden" in last.status.faults
    assert {signal.name: signal.values for signal in last.signals}["command"] == [0.6 * 0.4, 0, 0]


@pytest.mark.parametrize("faults", [[], [LegFault("weak", "FR", 0.7)], [LegFault("limit", "HL", 0.7)]])
def test_starts_stops_turns_and_a_limp_raise_no_alarm(faults):
    simulation = Simulation(load_robot("solo8"))
    simulation.prepare()
    assert not alarmed(simulation.run((1.0, 0, 0), 1.5, faults))
    for command in ((0, 0, 0), (-0.3, 0, 0.5), (1.0, 0, -0.5)):
        assert not alarmed(simulation.run(command, 1.0))


def test_a_robot_that_is_asked_to_stand_is_not_judged():
    assert not any("uncertain" in status.faults for status in meet(load, 1.5, command=(0, 0, 0))[1])


def test_a_tolerance_raises_the_level():
    robot = load_robot("solo8")
    robot.stages = [table | {"tolerance": 100} if table["kind"] == "anomaly" else table for table in robot.stages]
    assert not any("uncertain" in status.faults for status in meet(load, 1.5, robot)[1])

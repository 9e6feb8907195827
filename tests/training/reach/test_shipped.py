"""The shipped models against their floors, and the systems and truths against second derivations."""

import math
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.integrate import solve_ivp
from scipy.spatial.transform import Rotation
from scipy.stats import qmc

from surefoot.robots.loading import SHIPPED
from surefoot.training.reach import mppi, scores, truth
from surefoot.training.reach.exported import Exported, fresh_generator
from surefoot.training.reach.loading import BUILTIN, find_system, make_game
from surefoot.training.reach.rollouts import margins

# hj-reachability's values at `spread_states`, from grids of 81 points an axis.
GRID_VALUES = np.load(Path(__file__).with_name("grid_values.npz"))


def shipped(name):
    return Exported(BUILTIN[name](), SHIPPED / "reach" / name)


def fresh(models, count):
    return models.game.draw(models.game.start, count, fresh_generator("tests", 0))


def spread_states(game):
    return game.box.at(torch.from_numpy(2 * qmc.Halton(3, scramble=False).random(8000).T - 1).float())


@pytest.mark.parametrize("name", BUILTIN)
def test_a_shipped_model_was_made_with_its_systems_defaults(name):
    assert shipped(name).game.settings == make_game(find_system(f"reach:{name}"), {}).settings


@pytest.mark.parametrize("name", truth.GRID_EDGES)
def test_the_tube_is_the_grid_solutions(name):
    models = shipped(name)
    game = models.game
    true = game.value_sign * torch.from_numpy(GRID_VALUES[name]).float()
    counted = scores.against_truth(game, models.margin(spread_states(game)), true)
    assert counted["tube_intersection_over_union"].value > 0.97


@pytest.mark.slow
@pytest.mark.parametrize("name", truth.GRID_EDGES)
def test_the_stored_grid_values_are_hj_reachabilitys(name):
    pytest.importorskip("hj_reachability")
    coarse = truth.interpolate(name, truth.solve_on_grid(name, 41), spread_states(shipped(name).game).numpy())
    assert np.abs(coarse - GRID_VALUES[name]).mean() < 0.005


def test_the_air3d_certificate_covers_nearly_all_of_the_true_safe_set():
    models = shipped("air3d")
    certificate, safe = models.manifest.certificate, torch.from_numpy(GRID_VALUES["air3d"] > 0)
    certified = models.margin(spread_states(models.game)) > certificate["level"]
    assert certificate["failure_bound"] <= 1e-4 and certificate["risk"] == 1e-6
    assert certified[safe].float().mean() > 0.98 and not certified[~safe].any()


@pytest.mark.parametrize(("name", "most"), [("pubsub40", 0.001), ("pubsub80", 0.004)])
def test_the_subscribers_part_of_the_value_was_learned(name, most):
    models = shipped(name)
    state = fresh(models, 1000)
    assert np.square(-models.margin(state).numpy() - truth.pubsub_value(state.numpy())).mean() < most


@pytest.mark.parametrize("pair", [(0, 1), (0.5, 0.5), (-0.5, 0.5), (1, 1), (0.2, -0.8)])
def test_the_exact_publisher_subscriber_value_is_what_the_best_steady_control_gets(pair):
    system, control = BUILTIN["pubsub40"](), torch.linspace(-0.5, 0.5, 39)[:, None]

    def rates(_, state):
        return system.dynamics(torch.from_numpy(state)[:, None], control, None)[:, 0].numpy()

    path = solve_ivp(rates, (0, 1), [pair[0]] + [pair[1]] * 39, rtol=1e-6, atol=1e-8).y
    reached = 0.5 * (path[0] ** 2 + path[1:] ** 2 - 0.0625).min()
    assert truth.pubsub_value(np.array([pair], float).T)[0] == pytest.approx(reached, abs=2e-5)


def test_the_cars_pass_each_other():
    models = shipped("narrow-passage")
    assert (margins(models.game, models.players, fresh(models, 100)) > 0).float().mean() > 0.98


def test_the_quadrotor_knows_where_it_survives():
    models = shipped("quadrotor")
    state = fresh(models, 4000)
    counted = scores.against_rollouts(models.margin(state), margins(models.game, models.players, state))
    assert counted["success"].value > 0.03
    assert counted["false_positive_rate"].value < 0.01 and counted["false_negative_rate"].value < 0.3


def test_the_quadrotor_turns_and_pushes_as_a_rigid_body_does():
    game = make_game(find_system("reach:quadrotor"), {})
    state, inputs = game.draw(game.box, 50), game.inputs.draw(50)
    rates = game.rates(state, inputs).double().numpy().T
    attitude, spin = Rotation.from_quat(state[3:7].T, scalar_first=True), state[10:].T.numpy()
    later = Rotation.from_quat(state[3:7].T.numpy() + 1e-5 * rates[:, 3:7], scalar_first=True)
    assert np.allclose((attitude.inv() * later).as_rotvec() / 1e-5, spin, atol=1e-3)
    assert np.allclose(rates[:, 7:10], attitude.apply([0, 0, 1]) * inputs[:1].T.numpy() - [0, 0, 9.8], atol=1e-4)
    inertia = np.array([9, 9, 14])
    assert np.allclose(rates[:, 10:], inputs[1:].T.numpy() - np.cross(spin, inertia * spin) / inertia, atol=1e-4)


def test_the_learned_pursuers_beat_the_planning_ones():
    models, generator = shipped("pursuit"), fresh_generator("tests", 0)
    start = mppi.fair_starts(models.game, 30, generator)
    learned, planning = (
        mppi.duel(models.game, models.players, pursuers, "MPPI", start, generator)["pursuers_win"]
        for pursuers in ("learned", "MPPI")
    )
    assert learned.value > max(planning.value, 0.7)


def test_angles_wrap_and_clipped_states_saturate():
    game = make_game(find_system("reach:pursuit"), {})
    state = torch.tensor([[6, 0, math.pi + 0.5, -1, 0, 0, 0, 0, 0, 0]]).T
    assert game.constrain(state)[:4, 0].tolist() == pytest.approx([5, 0, 0.5 - math.pi, 0])

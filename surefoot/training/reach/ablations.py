"""Trains one system again with each part of the method taken out, on equal numbers of rounds."""

import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec
import torch
from torch import Tensor

from surefoot.training.learning.learner import Learner
from surefoot.training.learning.replay import Replay
from surefoot.training.reach import probes, scores, targets
from surefoot.training.reach.certificate import Margin
from surefoot.training.reach.game import Game
from surefoot.training.reach.networks import TimedNetwork, bang_bang
from surefoot.training.reach.rollouts import Players, margins
from surefoot.training.reach.solver import REPLAYED_ROUNDS, Solver
from surefoot.training.statistics import mean

Method = Callable[[Game], tuple[Margin, Players]]


def _opposed(action: Tensor, player: Tensor) -> Tensor:
    """The same action, with the disturbance's gradient reversed, so that one ascent trains both players."""
    return action * player + (action * (1 - player)).detach()


class PolicyGradientSolver(Solver):
    """No probes: the policies climb the gradient of the backup, through the dynamics and the value network."""

    def teach(self, state: Tensor, steps: Tensor) -> probes.Lesson:
        action = self.solution.action(state, steps)
        return probes.Lesson(action, torch.zeros_like(action))

    def policy_loss(self, lessons: Replay, state: Tensor, steps: Tensor) -> Tensor:
        rows = torch.randint(len(steps), (self.settings.batch,)).sort().values
        state, steps = state[:, rows], steps[rows]
        action = _opposed(self.policy.network(self.solution.inputs(state, steps)).T.tanh(), self.game.player)
        return -targets.backup(self.solution, state, steps, action, targets.TIE_BREAK).mean()


def solved_by(kind: type[Solver], game: Game) -> tuple[Margin, Players]:
    solution = kind(game).solve()
    return (
        lambda state: solution.margin(state, torch.full_like(state[0], game.settings.steps)),
        lambda state, steps, _: solution.action(state, torch.full_like(state[0], steps)),
    )


def actor_critic(game: Game) -> tuple[Margin, Players]:
    """Model-free reinforcement learning in the manner of ISAACS, with no time input and no curriculum.

    A critic of state and action learns the discounted safety backup, and both actors climb its gradient.
    """
    settings = game.settings
    features = game.features(game.draw(game.box, 1)).shape[1]
    # Neither network has a time column, so each is given one feature fewer than it reads.
    critic = TimedNetwork(features + game.channels - 1, settings.width, settings.depth, 1)
    actor = TimedNetwork(features - 1, settings.policy_width, settings.depth, game.channels)
    judging, acting, replay = Learner(critic), Learner(actor), Replay(REPLAYED_ROUNDS * settings.pool)

    def margin(state: Tensor) -> Tensor:
        seen = game.features(state)
        return game.limits(state).back_up(critic(torch.cat([seen, actor(seen).tanh()], 1))[:, 0])

    for number in range(settings.rounds):
        progress = number / settings.rounds
        discount, rate = 1 - 0.1 * 0.01**progress, settings.learning_rate * min(1, 2.55 - 2.5 * progress)
        state = game.draw(game.box, settings.pool)
        seen = game.features(state)
        action = (actor(seen).tanh() + torch.randn(settings.pool, game.channels)).clamp(-1, 1)
        reached, limits = game.step(state, action.T)
        target = torch.lerp(game.final_margin(limits), limits.back_up(margin(reached)), discount)
        replay.add(seen, action, target)
        for _ in range(settings.updates):
            seen, action, target = replay.draw(settings.batch)
            judging.descend((judging.network(torch.cat([seen, action], 1))[:, 0] - target).square().mean(), rate)
            chosen = _opposed(acting.network(seen).tanh(), game.player.T)
            acting.descend(-critic(torch.cat([seen, chosen], 1)).mean(), rate / 10)
    return margin, lambda state, *_: bang_bang(actor(game.features(state)).T)


def variants(game: Game) -> dict[str, tuple[Method, dict[str, Any]]]:
    method = partial(solved_by, Solver)
    table: dict[str, tuple[Method, dict[str, Any]]] = {
        "the whole method": (method, {}),
        "no windows": (method, {"windows": 1}),
        "teacher targets alone": (method, {"teacher_share": 1.0}),
        "student targets alone": (method, {"teacher_share": 0.0}),
        "no fine-tuning": (method, {"fine_tuning": 0.0}),
        "policy gradient, no probes": (partial(solved_by, PolicyGradientSolver), {}),
        "reinforcement learning": (actor_critic, {}),
    }
    for factor in (4, 2, 0.5, 0.25):
        steps = math.ceil(game.settings.steps * factor)
        # The finished policies are asked about as often as before, so only the training differs.
        changes = {"steps": steps, "decisions": math.ceil(game.settings.decisions / factor)}
        table[f"time step {game.system.horizon / steps:.3g} s"] = method, changes
    return table


def ablate(game: Game, state: Tensor, true: Tensor | None, rounds: int, seeds: range) -> dict[str, dict[str, Any]]:
    """Means over `seeds`, in per cent but for the time. `true` is the true margin of each state, if known."""
    results = {}
    for name, (method, changes) in variants(game).items():
        variant = Game(game.system, msgspec.structs.replace(game.settings, rounds=rounds, **changes))
        runs = [_trial(method, variant, state, true, seed) for seed in seeds]
        results[name] = {key: mean([run[key] for run in runs]) for key in runs[0]}
    return results


def _trial(method: Method, game: Game, state: Tensor, true: Tensor | None, seed: int) -> dict[str, float]:
    torch.manual_seed(seed)
    began = time.process_time()
    margin, players = method(game)
    seconds = time.process_time() - began
    predicted = margin(state)
    counted = scores.against_rollouts(predicted, margins(game, players, state))
    shown = {key: counted[key] for key in ("success", "false_positive_rate", "false_negative_rate", "precision")}
    if true is not None:
        key = "tube_intersection_over_union"
        shown[key] = scores.against_truth(game, predicted, true)[key]
    return {key: 100 * part.value for key, part in shown.items()} | {"core_seconds": seconds}

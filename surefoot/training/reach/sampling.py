"""Where the networks are trained. In many dimensions, paths soon leave the region that uniform samples cover."""

import torch
from torch import Tensor

from surefoot.training.reach.networks import Solution

CANDIDATES = 2  # fresh states that compete for each place near the boundary in a round


class Sampler:
    """Mixes uniform states with two populations: walkers that follow the student, and states near zero margin."""

    def __init__(self, solution: Solution) -> None:
        self.solution, self.game = solution, solution.game
        settings = self.game.settings
        self.walkers = self.game.draw(self.game.start, max(1, int(settings.pool * settings.visited_share)))
        self.walker_steps = torch.randint_like(self.walkers[0], 1, settings.steps + 1)
        self.boundary = self.game.draw(self.game.box, max(1, int(settings.pool * settings.boundary_share)))

    def draw(self, horizon: int) -> Tensor:
        """A pool of states in random order, for a solution that is known up to `horizon` steps."""
        game, settings = self.game, self.game.settings
        self._walk(horizon)
        self._approach_boundary(horizon)
        parts = [self._jitter(self.walkers), self._jitter(self.boundary)]
        parts.append(game.draw(game.goal, int(settings.pool * settings.goal_share)))
        parts.append(game.draw(game.box, max(0, settings.pool - sum(part.shape[1] for part in parts))))
        return torch.cat(parts, 1)[:, torch.randperm(settings.pool, device=game.device)]

    def _jitter(self, state: Tensor) -> Tensor:
        spread = 2 * self.game.settings.jitter * torch.rand_like(state[0]) * self.game.box.radius
        return self.game.constrain(state + spread * torch.randn_like(state))

    def _walk(self, horizon: int) -> None:
        game = self.game
        steps, order = self.walker_steps.sort()
        state = self.walkers[:, order]
        action = self.solution.action(state, steps.clamp(max=horizon))
        action = torch.where(torch.rand_like(action) < game.settings.exploration, -action, action)
        state, limits = game.step(state, action)
        # A walker lingers after the game is decided, as the backups read the values just beyond that too.
        decided = ((limits.ceiling < 0) | (limits.floor > 0)) & (torch.rand_like(steps) < 0.3)
        ended = decided | (steps <= 1)
        self.walkers = torch.where(ended, self._starts(len(steps)), state)
        self.walker_steps = torch.where(ended, game.settings.steps, steps - 1)

    def _starts(self, count: int) -> Tensor:
        near_boundary = self.boundary[:, torch.randint(self.boundary.shape[1], (count,), device=self.game.device)]
        chosen = torch.rand_like(near_boundary[0]) < self.game.settings.boundary_share
        return torch.where(chosen, near_boundary, self.game.draw(self.game.start, count))

    def _approach_boundary(self, horizon: int) -> None:
        """Keeps the states nearest to zero margin among fresh ones and shaken survivors, so rare sets are found."""
        game, count = self.game, self.boundary.shape[1]
        fresh = game.draw(game.box, CANDIDATES * count)
        known = torch.cat([self._jitter(self.boundary).clamp(game.box.low, game.box.high), self.walkers], 1)
        candidates = torch.cat([fresh, known], 1)
        distance = self.solution.margin(candidates, torch.full_like(candidates[0], horizon)).abs()
        self.boundary = candidates[:, distance.topk(count, largest=False, sorted=False).indices]

"""The networks, and the windows of time that each pair of them covers."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from surefoot.training.reach.game import Game

CHUNK = 2048  # rows whose activations stay in the processor's cache


class TimedNetwork(nn.Module):
    """A perceptron over features and the time within a window, with a linear path around it."""

    def __init__(self, features: int, width: int, depth: int, outputs: int, bfloat16: bool = False) -> None:
        super().__init__()
        self.first = nn.Linear(features + 1, width)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.last = nn.Linear(width, outputs)
        self.direct = nn.Linear(features + 1, outputs, bias=False)
        self.halved = bfloat16
        for layer in (self.first, *self.hidden):
            nn.init.kaiming_normal_(layer.get_parameter("weight"))
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.direct.weight)

    def forward(self, inputs: Tensor) -> Tensor:
        """`inputs` is (batch, features + 1); the last column is the time, from -1 to 1 across the window."""
        hidden = self.first(inputs)
        if self.halved:  # the first and last layers keep the precision that the probes' differences need
            hidden = hidden.bfloat16()
        hidden = nn.functional.silu(hidden)
        for layer in self.hidden:
            weight, bias = (parameter.to(hidden.dtype) for parameter in layer.parameters())
            hidden = nn.functional.silu(nn.functional.linear(hidden, weight, bias))
        return self.last(hidden.float()) + self.direct(inputs)

    @torch.no_grad()
    def move_to_next_window(self) -> None:
        """Shifts time so that the new window starts with the answers that the old one ended with."""
        self.first.bias.add_(2 * self.first.weight[:, -1])
        self.last.bias.add_(2 * self.direct.weight[:, -1])


class Solution:
    """One value network and one policy network for each window. `steps` is always the time steps to go, (batch,).

    A value network learns the *continuation*: the margin of the path after its first state. That state's own
    limits are applied exactly, so no error of the network can call a failed state safe.
    """

    def __init__(self, game: Game) -> None:
        self.game = game
        self.window_steps = math.ceil(game.settings.steps / game.settings.windows)
        self.values: list[TimedNetwork] = []
        self.policies: list[TimedNetwork] = []

    def window(self, steps: Tensor) -> Tensor:
        return ((steps - 1) / self.window_steps).floor().clamp(0, len(self.values) - 1)

    def time(self, steps: Tensor) -> Tensor:
        """From -1 to 1 across its window."""
        return 2 * (steps / self.window_steps - self.window(steps)) - 1

    def inputs(self, state: Tensor, steps: Tensor) -> Tensor:
        return torch.cat([self.game.features(state).T, self.time(steps)[None]]).T

    def continuation(self, state: Tensor, steps: Tensor) -> Tensor:
        learned = self._ask(self.values, state, steps)[:, 0] * self.game.settings.value_scale
        if steps.min() > 0:
            return learned
        return torch.where(steps > 0, learned, self.game.final_margin(self.game.limits(state)))

    def margin(self, state: Tensor, steps: Tensor) -> Tensor:
        return self.game.limits(state).back_up(self.continuation(state, steps))

    def action(self, state: Tensor, steps: Tensor) -> Tensor:
        return bang_bang(self._ask(self.policies, state, steps).T.contiguous())

    def _ask(self, networks: Sequence[TimedNetwork], state: Tensor, steps: Tensor) -> Tensor:
        """Calls each window for its own rows only. Rows that are sorted by `steps` need the fewest calls."""
        inputs = self.inputs(state, steps)
        windows, counts = self.window(steps).long().unique_consecutive(return_counts=True)
        runs = zip(windows.tolist(), inputs.split(counts.tolist()), strict=True)
        return torch.cat([networks[window](chunk) for window, rows in runs for chunk in rows.split(CHUNK)])


def bang_bang(logits: Tensor) -> Tensor:
    return (logits > 0).float() * 2 - 1

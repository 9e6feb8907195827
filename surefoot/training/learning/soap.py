"""SOAP (Vyas and others, 2024): Adam along the principal axes of each weight matrix's gradients."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM, MEMORY = 0.9, 0.99
AXES_PERIOD = 40  # steps between updates of the axes


class Soap(torch.optim.Optimizer):
    """Parameters that are not matrices get plain Adam."""

    def __init__(self, parameters: Iterable[Tensor], lr: float = 1e-3) -> None:
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                weight.sub_(_direction(weight.grad, self.state[weight]), alpha=group["lr"])


def _direction(gradient: Tensor, state: dict[str, Any]) -> Tensor:
    """The moments are kept in the rotated axes."""
    if not state:
        state.update(step=0, mean=torch.zeros_like(gradient), square=torch.zeros_like(gradient))
        if gradient.ndim == 2:
            state["spreads"] = [gradient.new_zeros(size, size) for size in gradient.shape]
            state["axes"] = [torch.eye(size, device=gradient.device) for size in gradient.shape]
    state["step"] += 1
    if gradient.ndim == 2:
        for spread, side in zip(state["spreads"], (gradient, gradient.T), strict=True):
            spread.addmm_(side, side.T, beta=MEMORY)
        if state["step"] % AXES_PERIOD == 0:
            _turn_axes(state)
        left, right = state["axes"]
        gradient = left.T @ gradient @ right
    state["mean"].lerp_(gradient, 1 - MOMENTUM)
    state["square"].lerp_(gradient.square(), 1 - MEMORY)
    correction = (1 - MEMORY ** state["step"]) ** 0.5 / (1 - MOMENTUM ** state["step"])
    direction = state["square"].add(1e-16).rsqrt_().mul_(state["mean"]).mul_(correction)
    return left @ direction @ right.T if gradient.ndim == 2 else direction


def _turn_axes(state: dict[str, Any]) -> None:
    axes = [torch.linalg.eigh(spread.double()).eigenvectors.float() for spread in state["spreads"]]
    left, right = (new.T @ old for new, old in zip(axes, state["axes"], strict=True))
    state["mean"], state["square"] = left @ state["mean"] @ right.T, left.square() @ state["square"] @ right.square().T
    state["axes"] = axes

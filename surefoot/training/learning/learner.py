"""Fits a network by SOAP (Vyas et al., 2024): Adam in the eigenbasis of each weight matrix's gradient covariance.

On small regression networks it reaches a given error in far fewer samples than Adam does. `soap.Soap`, which is
tuned for PPO, cannot stand in: with it the narrow passage is not learned at all.
"""

import copy

import torch
from torch import Tensor, nn

from surefoot.training import ranks

MOMENTUM = 0.9
MEMORY = 0.99  # of the squared gradients
COVARIANCE_PERIOD = 4  # updates
BASIS_PERIOD = 40
AVERAGING = 0.1  # how far the averaged network moves towards the fitted one in an update


class _Rotation:
    """The eigenbases of one weight matrix's rows and columns."""

    def __init__(self, weight: Tensor) -> None:
        self.covariances = [weight.new_zeros(size, size) for size in weight.shape]
        self.left, self.right = self._identities = [torch.eye(size, device=weight.device) for size in weight.shape]

    def observe(self, gradient: Tensor) -> None:
        for covariance, side in zip(self.covariances, (gradient, gradient.T), strict=True):
            covariance.addmm_(side, side.T, beta=0.95, alpha=0.05)

    def refresh(self) -> None:
        # The ridge keeps the decomposition away from a matrix of zeros and from denormal numbers.
        pairs = zip(self.covariances, self._identities, strict=True)
        scaled = (matrix / (matrix.trace() + 1e-30) + 1e-8 * identity for matrix, identity in pairs)
        self.left, self.right = (torch.linalg.eigh(matrix).eigenvectors for matrix in scaled)

    def into(self, matrix: Tensor) -> Tensor:
        return self.left.T @ matrix @ self.right

    def back(self, matrix: Tensor) -> Tensor:
        return self.left @ matrix @ self.right.T


class Learner:
    """Fits `network`, a private copy of `averaged`, which follows it as a moving average and gives the targets."""

    def __init__(self, averaged: nn.Module) -> None:
        ranks.share(averaged)
        self.network = copy.deepcopy(averaged).requires_grad_()
        self._averaged: list[Tensor] = list(averaged.requires_grad_(False).parameters())
        self._weights: list[Tensor] = list(self.network.parameters())
        self._rotations = {index: _Rotation(weight) for index, weight in enumerate(self._weights) if weight.ndim == 2}
        self._means = [torch.zeros_like(weight) for weight in self._weights]
        self._squares = [torch.zeros_like(weight) for weight in self._weights]
        self._updates = 0

    def descend(self, loss: Tensor, rate: float) -> None:
        gradients = [ranks.average(gradient) for gradient in torch.autograd.grad(loss, self._weights)]
        with torch.no_grad():
            self._rotate(gradients)
            self._updates += 1
            torch._foreach_lerp_(self._means, gradients, 1 - MOMENTUM)
            torch._foreach_lerp_(self._squares, torch._foreach_mul(gradients, gradients), 1 - MEMORY)
            spreads = torch._foreach_sqrt(self._squares)
            torch._foreach_add_(spreads, 1e-10)
            moves = list(torch._foreach_div(self._means, spreads))
            for index, rotation in self._rotations.items():
                moves[index] = rotation.back(moves[index])
            unbiased = (1 - MEMORY**self._updates) ** 0.5 / (1 - MOMENTUM**self._updates)
            warm_up = min(1.0, self._updates / 20)
            torch._foreach_add_(self._weights, moves, alpha=-rate * unbiased * warm_up)
            torch._foreach_lerp_(self._averaged, self._weights, AVERAGING)

    def _rotate(self, gradients: list[Tensor]) -> None:
        for index, rotation in self._rotations.items():
            if self._updates % COVARIANCE_PERIOD == 0:
                rotation.observe(gradients[index])
            if self._updates % BASIS_PERIOD == 0 or self._updates == COVARIANCE_PERIOD:
                mean = rotation.back(self._means[index])
                rotation.refresh()
                self._means[index] = rotation.into(mean)
                # A direction that is new to the basis must not meet a spread that is smaller than its mean.
                self._squares[index] = torch.maximum(self._squares[index], self._means[index].square())
            gradients[index] = rotation.into(gradients[index])

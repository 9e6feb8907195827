import torch

from surefoot.training.learning.soap import AXES_PERIOD, MEMORY, MOMENTUM, Soap

SEEDED = torch.Generator().manual_seed(0)
MIXING = torch.linalg.qr(torch.randn(12, 12, generator=SEEDED))[0] * torch.logspace(0, -2, 12)[:, None]
TRUTH = torch.randn(12, 12, generator=SEEDED)


def fit(kind, steps):
    """A linear fit to strongly correlated inputs."""
    generator, weight = torch.Generator().manual_seed(1), torch.zeros(12, 12, requires_grad=True)
    optimizer = kind([weight], lr=0.03)
    for _ in range(steps):
        inputs = torch.randn(16, 12, generator=generator) @ MIXING
        optimizer.zero_grad()
        (inputs @ (weight - TRUTH)).square().mean().backward()
        optimizer.step()
    return weight, optimizer


def adam(weights, lr):
    return torch.optim.Adam(weights, lr, betas=(MOMENTUM, MEMORY))


def test_it_is_adam_until_its_axes_first_turn():
    assert torch.allclose(fit(Soap, AXES_PERIOD - 1)[0], fit(adam, AXES_PERIOD - 1)[0], atol=1e-4)


def test_its_axes_turn_to_those_of_the_inputs_and_it_goes_on_converging():
    weight, optimizer = fit(Soap, 300)
    assert abs(optimizer.state[weight]["axes"][0][:, -1] @ MIXING[0]) > 0.9
    assert (MIXING @ (weight - TRUTH)).square().mean() < 0.01 * (MIXING @ TRUTH).square().mean()

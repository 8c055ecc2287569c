"""The manual's picture: one Gaussian, fitted to the same steps by each of the two losses."""

import sys
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.distributions import Distribution

from vaml import Transitions
from vaml.distributions import gaussian
from vaml.features import expect
from vaml.losses import likelihood, value_aware
from vaml.plots import save_figure

STEPS = 4000


def value(states: Tensor) -> Tensor:
    """Falling off a cliff at 1 costs 100. Nothing else matters."""
    return -100 * (8 * (states - 1)).sigmoid()


def fitted(steps: Transitions, by_value: bool) -> Distribution:
    weights = torch.zeros(2, requires_grad=True)
    optimizer = torch.optim.Adam([weights], 0.05)

    def model(states: Tensor, actions: Tensor) -> Distribution:
        return gaussian(weights[0].expand_as(states), weights[1].exp().expand_as(states))

    for _ in range(300):
        loss = value_aware(model, steps, value) if by_value else likelihood(model, steps)
        optimizer.zero_grad()
        loss.mean().backward()
        optimizer.step()
    return gaussian(*(part.detach() for part in (weights[:1], weights[1:].exp())))


def main(path: Path) -> None:
    torch.manual_seed(0)
    zeros, never = torch.zeros(STEPS, 1), torch.zeros(STEPS, dtype=torch.bool)
    gusts = torch.rand(STEPS, 1) < 0.2  # They blow far, but away from the cliff.
    next_states = 0.4 * torch.randn(STEPS, 1) - 6 * gusts
    steps = Transitions(zeros, zeros, zeros[:, 0], next_states, never, never)

    figure = Figure((7, 3), layout="constrained")
    axis, places = figure.subplots(), torch.linspace(-8, 5, 500)[:, None]
    label = f"real steps: E V = {value(next_states).mean():.0f}"
    axis.hist(next_states[:, 0], 80, density=True, color="0.8", label=label)
    for name, by_value in [("likelihood", False), ("value-aware", True)]:
        distribution = fitted(steps, by_value)
        label = f"{name}: E V = {expect(value, distribution, 100_000).mean.item():.0f}"
        axis.plot(places[:, 0], distribution.log_prob(places).exp(), label=label)
    axis.axvspan(1, 5, color="tab:red", alpha=0.1, label="over the cliff: V = −100")
    axis.set(xlabel="next position", ylabel="density", xlim=(-8, 5))
    axis.legend()
    save_figure(figure, path)


if __name__ == "__main__":
    main(Path(sys.argv[1]))

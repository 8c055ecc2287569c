"""Figures 4 to 6 of the VAML paper: a Gaussian model of Gaussian and of exponential noise.

The truth has mean w*·cos(x) in each of ten coordinates, and values are linear in x and x².
Independent runs are the members of one model.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Box
from matplotlib.figure import Figure
from omegaconf import DictConfig
from torch import Tensor, nn
from torch.distributions import Distribution

from scripts.study import error_bars, publish, read_options
from vaml import Codec, Transitions
from vaml.distributions import gaussian
from vaml.features import Polynomial
from vaml.losses import likelihood, value_aware
from vaml.plots import panels

SIZE, SIGMA = 10, 0.5
FEATURES = Polynomial(Codec(Box(-np.inf, np.inf, (SIZE,))), degree=2)
BLOCK = 2000  # Rows for each step of Adam. Larger data sets are cycled through.


class CosineModel(nn.Module):
    """x' ~ N(w·cos(x), σ²)."""

    def __init__(self, runs: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.zeros(runs, 1, SIZE))

    def forward(self, states: Tensor, actions: Tensor) -> Distribution:
        return gaussian(self.weights * states.cos(), torch.tensor(SIGMA))


def draw_data(truth: str, weights: Tensor, count: int) -> list[Transitions]:
    batches = []
    for states in torch.rand(len(weights), count, SIZE).split(BLOCK, 1):
        mean, zeros = weights * states.cos(), torch.zeros(states.shape[:2])
        if truth == "gaussian":
            next_states = mean + SIGMA * torch.randn_like(mean)
        else:
            next_states = mean * torch.empty_like(mean).exponential_()
        batches.append(Transitions(states, zeros, zeros, next_states, zeros.bool(), zeros.bool()))
    return batches


def fit(loss: Callable[..., Tensor], data: list[Transitions], steps: int) -> Tensor:
    """The paper's optimiser."""
    model = CosineModel(len(data[0].states))
    optimizer = torch.optim.Adam(model.parameters(), 0.03, betas=(0.8, 0.99))
    schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.995)
    for step in range(steps):
        optimizer.zero_grad()
        loss(model, data[step % len(data)]).mean(-1).sum().backward()
        optimizer.step()
        schedule.step()
    return model.weights.detach()


def value_cost(truth: str, fitted: Tensor, weights: Tensor) -> Tensor:
    """c: the root mean squared error in E[x'] and E[x'²] over x ~ U[0, 1], in closed form."""
    m2, m4 = 1 / 2 + np.sin(2) / 4, 3 / 8 + np.sin(2) / 4 + np.sin(4) / 32  # E cos² and E cos⁴
    factor, excess = (1, 0.0) if truth == "gaussian" else (2, SIGMA**2)
    gap = fitted**2 - factor * weights**2
    squared = m2 * (fitted - weights) ** 2 + m4 * gap**2 + 2 * excess * m2 * gap + excess**2
    return squared.sum((1, 2)).sqrt()


def measure(
    truth: str, weights: Tensor, count: int, draws: list[int], steps: int
) -> Iterator[dict]:
    """Both exact losses, and VAML with each number m of samples (m = 0 means exact)."""
    losses: dict[tuple[str, int], Callable[..., Tensor]] = {
        ("mle", 0): likelihood,
        ("vaml", 0): partial(value_aware, features=FEATURES),
    }
    for m in draws:  # A bare function hides the closed form, so the expectation is sampled.
        losses["vaml", m] = partial(value_aware, features=FEATURES.forward, samples=m)
    data = draw_data(truth, weights, count)
    for (method, m), loss in losses.items():
        fitted = fit(loss, data, steps)
        errors = (fitted - weights).norm(dim=(1, 2)), value_cost(truth, fitted, weights)
        for weight_error, cost in torch.stack(errors, 1).tolist():
            yield {
                "truth": truth,
                "n": count,
                "method": method,
                "m": m,
                "weight_error": weight_error,
                "c": cost,
            }


def draw(runs: pd.DataFrame, across: str, label: str) -> Figure:
    figure, axes = panels(2)
    for axis, quantity in zip(axes, ["weight_error", "c"], strict=True):
        for (method, truth), group in runs.groupby(["method", "truth"]):
            style = {
                "color": "C0" if method == "mle" else "C1",
                "ls": "--" if truth == "gaussian" else "-",
            }
            error_bars(axis, group, across, quantity, label=f"{method}, {truth} truth", **style)
        axis.set(xlabel=label, xscale="log", ylim=(0, None))
    axes[0].legend(frameon=False)
    return figure


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    weights = np.random.default_rng(config.seed).uniform(0, 2, (config.runs, 1, SIZE))
    rows: list[dict] = []
    for truth in ("gaussian", "exponential"):
        for count in config.n:
            draws = config.m if count == config.n_for_m else []
            rows += measure(truth, torch.tensor(weights).float(), count, draws, config.steps)
    runs = pd.DataFrame(rows)
    figures = {"continuous_data": draw(runs[runs.m == 0], "n", "training samples n")}
    for name, sampled in runs[runs.m > 0].groupby("truth"):
        figures[f"continuous_{name!s}"] = draw(sampled, "m", "model samples m")
    results = runs.groupby(["truth", "n", "method", "m"], as_index=False).mean()
    publish(config.out, results, figures)


if __name__ == "__main__":
    main(read_options(__file__))

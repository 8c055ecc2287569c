"""Figures 2 and 3 of the VAML paper: planning with aggregated models of a random walk.

Values are constant on M cells, and the model's next-state distribution on N cells.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig
from scipy.optimize import nnls
from torch import Tensor

from scripts.study import error_bars, publish, read_options
from vaml import Codec
from vaml.data import Successors
from vaml.distributions import Finite
from vaml.envs.random_walk import RandomWalk
from vaml.features import Aggregation, expect
from vaml.losses import likelihood, value_aware
from vaml.models import FiniteExponential
from vaml.planners import FiniteMDP
from vaml.planners.linear import projected_value_iteration
from vaml.plots import panels

GAMMA, SWEEPS = 0.9, 350
WALK = RandomWalk()
MDP = FiniteMDP.from_env(WALK)
STATES, ACTIONS = Codec(WALK.observation_space), Codec(WALK.action_space)
EVERY = STATES.enumerate().double()
PAIRS = torch.cartesian_prod(EVERY[:, 0], torch.arange(2.0).double()).split(1, -1)
TRUTH = MDP.transitions.flatten(0, 1)
OPTIMAL = MDP.value_iteration(GAMMA, 1e-13).amax(1)


def outcomes(probs: Tensor) -> Successors:
    """The 50 pairs with next-state distributions `[..., 50, 25]`. Each table gets a member."""
    return Successors(
        PAIRS[0], PAIRS[1], Finite(probs.log(), STATES, EVERY), torch.full([50], torch.inf)
    )


def sampled_distributions(runs: int) -> Tensor:
    """For each action, 100 states × 25 next states. Pairs never drawn are uniform."""
    pairs = 2 * torch.randint(25, (runs, 2, 100)) + torch.arange(2)[:, None]
    draws = torch.distributions.Multinomial(25, TRUTH[pairs.flatten(1)]).sample()
    counts = draws.new_zeros(runs, 50, 25).scatter_add(
        1, pairs.flatten(1)[..., None].expand_as(draws), draws
    )
    counts[counts.sum(-1) == 0] = 1
    return counts / counts.sum(-1, keepdim=True)


def new_model(cells: Aggregation, members: int) -> FiniteExponential:
    return FiniteExponential(
        STATES, ACTIONS, Aggregation(STATES), cells, members=members, gain=1.0
    ).double()


def with_masses(cells: Aggregation, masses: Tensor) -> FiniteExponential:
    """The model that gives its cells the masses `[members, 50, N]`."""
    model = new_model(cells, len(masses))
    (weight,) = model.parameters()
    weight.data = (masses / cells(EVERY).sum(0)).log()
    return model


def exact_mle(data: Successors, cells: Aggregation, values: Aggregation) -> FiniteExponential:
    return with_masses(cells, expect(cells, data.distribution).mean)


def exact_vaml(data: Successors, cells: Aggregation, values: Aggregation) -> FiniteExponential:
    """min |Σ_i p_i (φ̄_i - target)|² over the simplex, as non-negative least squares."""
    cell_means = (cells(EVERY) / cells(EVERY).sum(0)).T @ values(EVERY)
    targets = expect(values, data.distribution).mean
    gaps = cell_means.T - targets[..., None]
    systems = torch.nn.functional.pad(gaps, (0, 0, 0, 1), value=1.0).flatten(0, 1).numpy()
    unit = np.eye(values.size + 1)[-1]
    masses = torch.tensor(np.array([nnls(system, unit)[0] for system in systems]))
    return with_masses(cells, (masses / masses.sum(-1, keepdim=True)).unflatten(0, (-1, 50)))


def by_adam(
    loss: Callable[..., Tensor], data: Successors, cells: Aggregation, values: Aggregation
) -> FiniteExponential:
    """The paper's optimiser."""
    model = new_model(cells, data.distribution.batch_shape[0])
    optimizer = torch.optim.Adam(model.parameters(), 0.25, fused=True)
    for _ in range(1000):
        optimizer.zero_grad()
        loss(model, data, values).mean(-1).sum().backward()
        optimizer.step()
    return model


METHODS: dict[str, Callable[..., FiniteExponential]] = {
    "mle": exact_mle,
    "vaml": exact_vaml,
    "mle_adam": partial(by_adam, likelihood),
    "vaml_adam": partial(by_adam, value_aware),
}


def plan(successors: Tensor, values: Aggregation) -> tuple[Tensor, float]:
    """The planned values for E[φ(x')] `[50, M]`, and their greedy policy's performance loss."""
    by_action = successors.unflatten(0, (25, 2)).transpose(0, 1)
    q, _ = projected_value_iteration(values(EVERY), MDP.rewards.T, by_action, GAMMA, SWEEPS)
    return q.amax(0), float((OPTIMAL - MDP.evaluate(q[1] > q[0] + 1e-8, GAMMA)).sum())


def measure(
    value_cells: int, model_cells: int, distributions: Tensor
) -> Iterator[dict[str, object]]:
    """One row for each method and distribution. The first distribution is the true one."""
    values, cells = Aggregation(STATES, value_cells), Aggregation(STATES, model_cells)
    reference, _ = plan(expect(values, outcomes(TRUTH).distribution).mean, values)
    for method, fit in METHODS.items():
        model = fit(outcomes(distributions), cells, values).requires_grad_(False)
        for run, successors in enumerate(expect(values, model(*PAIRS)).mean):
            planned, performance_loss = plan(successors, values)
            yield {
                "M": value_cells,
                "N": model_cells,
                "method": method,
                "data": "sampled" if run else "population",
                "value_error": float((planned - reference).norm()),
                "performance_loss": performance_loss,
            }


def draw(runs: pd.DataFrame) -> Figure:
    figure, axes = panels(2)
    for axis, quantity in zip(axes, ["value_error", "performance_loss"], strict=True):
        for (method, data), group in runs[runs.method != "mle_adam"].groupby(["method", "data"]):
            style = {
                "color": f"C{list(METHODS).index(str(method))}",
                "ls": "--" if data == "sampled" else "-",
            }
            error_bars(axis, group, "N", quantity, label=f"{method}, {data}", lw=1.2, **style)
        axis.set(xlabel="model cells N", title=f"M = {runs.M.iloc[0]}")
    axes[1].set_yscale("log")
    axes[0].legend(frameon=False)
    return figure


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    distributions = torch.cat([TRUTH[None], sampled_distributions(config.runs)])
    runs = pd.DataFrame(
        [row for m in config.M for n in config.N for row in measure(m, n, distributions)]
    )
    results = runs.groupby(["M", "N", "method", "data"], as_index=False).mean()
    publish(config.out, results, {f"random_walk_{m}": draw(runs[m == runs.M]) for m in config.M})


if __name__ == "__main__":
    main(read_options(__file__))

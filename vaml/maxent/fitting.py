"""From logged episodes to a return model."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any

import numpy as np
import torch

from vaml.data import Episodes
from vaml.errors import VamlError
from vaml.maxent.atoms import membership
from vaml.maxent.density import JointDensity
from vaml.maxent.estimators import MONTE_CARLO, ContinuousEstimator, DiscreteEstimator, Grid, Member
from vaml.maxent.factorise import factorise
from vaml.maxent.model import ReturnModel
from vaml.maxent.partition import Partition
from vaml.maxent.selection import choose
from vaml.maxent.states import States, read_states
from vaml.maxent.steps import Steps
from vaml.maxent.support import Interval

_SIZES = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]


def fit_returns(
    episodes: Episodes,
    gamma: float,
    *,
    cells: int | None = None,
    markov: bool = True,
    seed: int = 0,
) -> ReturnModel:
    """Histograms on learned cells, in whichever form predicts held-out episodes best.

    `cells` is the most cells to report. `markov=False` rules out the Bellman estimates.
    """
    if cells is not None and not (isinstance(cells, Integral) and int(cells) >= 1):
        raise VamlError(f"cells must be a whole number from 1, or null, not {cells!r}.")
    rng = np.random.default_rng(seed)
    states, steps, returns = _prepare(episodes, gamma, rng)
    kind = DiscreteEstimator if steps.states.ndim == 1 else ContinuousEstimator
    estimator = kind(steps, returns, Grid.of(steps, returns), rng, draft=False)
    choices = estimator.choices([cells] if cells else _SIZES)
    choices = [choice for choice in choices if markov or choice.backup == MONTE_CARLO]
    best, reported = choose(estimator, choices)

    found = list(estimator.members([best] if best == reported else [best, reported]))
    members = [member for choice, member in found if choice == best]
    partition, atoms = dict(found)[reported].partition, estimator.grid.atoms
    return _assemble(states, steps, atoms, members, partition, gamma, estimator.describe(best))


def fit_paper(episodes: Episodes, gamma: float, *, seed: int = 0, **options: Any) -> ReturnModel:
    """The paper's Algorithm 2 on the return from every step; `options` go to `factorise`."""
    states, steps, returns = _prepare(episodes, gamma, np.random.default_rng(seed))
    if steps.states.ndim > 1:
        raise VamlError("The paper's method needs discrete states. Use the default method.")
    returns, count = returns[:, 0], int(steps.states.max()) + 1
    padding = 0.01 * (np.ptp(returns) + 1e-4 * np.abs(returns).max() or 1)
    support = Interval(returns.min() - padding, returns.max() + padding)
    cells = factorise(steps.states, returns, count, support, **options)[-1].cell_of_state
    density = JointDensity(cells, support).fit(steps.states, returns)
    one_state_each = np.unique(cells, return_index=True)[1]
    laws = density(torch.from_numpy(one_state_each)).probs.numpy(force=True)
    pooled = np.average(laws, 0, weights=np.bincount(cells[steps.states]))
    partition = Partition.of_states(np.arange(count), cells)
    members = [Member(partition, np.vstack([laws, pooled]))]
    return _assemble(states, steps, support.points, members, partition, gamma, "the paper's method")


def check_gamma(gamma: float) -> None:
    if not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1):
        raise VamlError(f"gamma must be a number from 0 to 1, not {gamma!r}.")


def _prepare(
    episodes: Episodes, gamma: float, rng: np.random.Generator
) -> tuple[States, Steps, np.ndarray]:
    """Encoded steps, and draws `[N, K]` of their returns with truncated episodes completed."""
    check_gamma(gamma)
    states, now, then = read_states(episodes)
    steps = Steps(
        now,
        then,
        episodes.has_next,
        episodes.rewards,
        np.where(episodes.terminated, 0.0, gamma),
        episodes.ends,
        _units(episodes.ends),
    )
    return states, steps, _completed_returns(steps, rng)


def _completed_returns(steps: Steps, rng: np.random.Generator) -> np.ndarray:
    if steps.states.ndim == 1:
        numbers = np.arange(steps.states.max() + 1)
        each_state = Partition.of_states(numbers, numbers)
        return steps.on_cells(each_state, rng).spliced_returns(MONTE_CARLO, rng)

    # Cells are needed to complete returns, and returns to find cells, so alternate from one cell.
    zeros = np.zeros(len(steps), np.int64)
    returns = replace(steps, states=zeros, next_states=zeros).spliced_returns(MONTE_CARLO, rng)
    for _ in range(3 if steps.discounts[steps.breaks].any() else 0):
        estimator = ContinuousEstimator(steps, returns, Grid.of(steps, returns), rng, draft=True)
        partition = Partition.of_leaves(estimator.grow())
        returns = steps.on_cells(partition, rng).spliced_returns(MONTE_CARLO, rng)
    return returns


def _units(ends: np.ndarray) -> np.ndarray:
    """Numbers the episodes `[N]`, cutting any that holds much of the data into blocks."""
    starts, rows = np.roll(ends, 1), np.arange(len(ends))
    age = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return np.cumsum(age % max(200, len(ends) // 10) == 0) - 1


def _assemble(
    states: States,
    steps: Steps,
    atoms: np.ndarray,
    members: list[Member],
    partition: Partition,
    gamma: float,
    estimator: str,
) -> ReturnModel:
    """Summarise each reported cell by the mean law of its logged states, and sort the cells."""
    cells = partition.apply_to(steps.states)
    counts = np.bincount(cells, minlength=partition.size)
    rows = membership(cells, partition.size)
    cell_laws = np.zeros((partition.size, len(atoms)))
    for member, laws in members:
        cell_laws += rows @ membership(member.apply_to(steps.states), len(laws)).T @ laws
    order = np.argsort(cell_laws @ atoms / counts, kind="stable")
    precision = torch.float64 if len(members) == 1 else torch.float32  # Forests are large.
    return ReturnModel(
        states,
        torch.tensor(atoms),
        [member.partition for member in members],
        [torch.tensor(member.laws, dtype=precision) for member in members],
        partition.reordered(order),
        torch.tensor(counts[order]),
        torch.tensor(cell_laws[order]),
        float(gamma),
        estimator,
    )

"""From logged episodes to a return model."""

from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np
import torch

from vaml.data import Episodes
from vaml.errors import VamlError
from vaml.maxent.atoms import membership
from vaml.maxent.density.support import Interval
from vaml.maxent.estimate.completion import Completed, complete
from vaml.maxent.estimate.estimators import (
    MONTE_CARLO,
    AtomGrid,
    ContinuousEstimator,
    DiscreteEstimator,
    Member,
)
from vaml.maxent.estimate.markov import find_memory
from vaml.maxent.estimate.selection import choose
from vaml.maxent.estimate.steps import Steps
from vaml.maxent.evidence import MOST_UNKNOWN, Evidence, cell_means, widened
from vaml.maxent.model import ReturnModel
from vaml.maxent.paper.factorise import factorise
from vaml.maxent.paper.joint import JointDensity
from vaml.maxent.partition import Partition
from vaml.maxent.states import States, read_states

_SIZES = [1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64]


class _Log(NamedTuple):
    """Episodes made ready for estimation."""

    states: States
    steps: Steps
    completed: Completed
    known: np.ndarray  # The rows to estimate from: none from discrete states without an estimate.
    gamma: float
    markov: bool


def fit_returns(
    episodes: Episodes,
    gamma: float,
    *,
    cells: int | None = None,
    markov: bool = True,
    seed: int = 0,
) -> ReturnModel:
    """Histograms on learned cells, in whichever form predicts held-out episodes best.

    `cells` is the most cells to report. `markov=False` rules out the Bellman estimates, as does
    a log that is found not to be Markov.
    """
    if cells is not None and not (isinstance(cells, Integral) and int(cells) >= 1):
        raise VamlError(f"cells must be a whole number from 1, or null, not {cells!r}.")
    rng = np.random.default_rng(seed)
    log = _prepare(episodes, gamma, rng)
    steps, returns = log.steps.select(log.known), log.completed.returns[log.known]
    kind = DiscreteEstimator if steps.states.ndim == 1 else ContinuousEstimator
    estimator = kind(steps, returns, AtomGrid.of(steps, returns), rng, draft=False)
    choices = estimator.choices([cells] if cells else _SIZES)
    choices = [
        choice for choice in choices if (markov and log.markov) or choice.backup == MONTE_CARLO
    ]
    best, reported = choose(estimator, choices)

    found = list(estimator.members([best] if best == reported else [best, reported]))
    members = [member for choice, member in found if choice == best]
    partition, atoms = dict(found)[reported].partition, estimator.grid.atoms
    if kind is DiscreteEstimator:
        members = [
            Member(own, widened(probs, atoms, own.apply_to(steps.states), returns[:, 0]))
            for own, probs in members
        ]
    return _assemble(log, atoms, members, partition, estimator.describe(best))


def fit_paper(episodes: Episodes, gamma: float, *, seed: int = 0, **options: Any) -> ReturnModel:
    """The paper's Algorithm 2 on the return from every step; `options` go to `factorise`."""
    log = _prepare(episodes, gamma, np.random.default_rng(seed))
    if log.steps.states.ndim > 1:
        raise VamlError("The paper's method needs discrete states. Use the default method.")
    seen, states = np.unique(log.steps.states[log.known], return_inverse=True)
    returns = log.completed.returns[log.known, 0]
    padding = 0.01 * (np.ptp(returns) + 1e-4 * np.abs(returns).max() or 1)
    support = Interval(returns.min() - padding, returns.max() + padding)
    cells = factorise(states, returns, len(seen), support, **options)[-1].cell_of_state
    density = JointDensity(cells, support).fit(states, returns)
    one_state_each = np.unique(cells, return_index=True)[1]
    probs = density(torch.from_numpy(one_state_each)).probs.numpy(force=True)
    pooled = np.average(probs, 0, weights=np.bincount(cells[states]))
    partition = Partition.of_states(seen, cells)
    members = [Member(partition, np.vstack([probs, pooled]))]
    return _assemble(log, support.points, members, partition, "the paper's method")


def check_gamma(gamma: float) -> None:
    if not (isinstance(gamma, Real) and 0 <= float(gamma) <= 1):
        raise VamlError(f"gamma must be a number from 0 to 1, not {gamma!r}.")


def _prepare(episodes: Episodes, gamma: float, rng: np.random.Generator) -> _Log:
    check_gamma(gamma)
    if not episodes.has_rewards:
        raise VamlError("Returns need rewards, and this log has none. Name them in columns=.")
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
    memory = find_memory(steps, rng.spawn(1)[0])
    completed = complete(steps, memory.kinds, rng)
    known = np.ones(len(steps), bool)
    if now.ndim == 1:
        known = cell_means(completed.unknown, now)[now] <= MOST_UNKNOWN
    return _Log(states, steps, completed, known | ~known.any(), float(gamma), memory.markov)


def _units(ends: np.ndarray) -> np.ndarray:
    """Numbers the episodes `[N]`, cutting any that holds much of the data into blocks."""
    starts, rows = np.roll(ends, 1), np.arange(len(ends))
    age = rows - np.maximum.accumulate(np.where(starts, rows, 0))
    return np.cumsum(age % max(200, len(ends) // 10) == 0) - 1


def _assemble(
    log: _Log, atoms: np.ndarray, members: list[Member], partition: Partition, estimator: str
) -> ReturnModel:
    """Summarise each reported cell by the mixture over its logged states, and sort the cells."""
    steps, known_cells = log.steps, partition.size
    cells = partition.apply_to(steps.states)
    if not log.known.all():  # The states without an estimate share a last cell.
        cells[~log.known] = known_cells
        partition = Partition.of_states(steps.states, cells)
    counts = np.bincount(cells, minlength=partition.size)
    rows = membership(cells, partition.size)
    cell_probs = np.zeros((partition.size, len(atoms)))
    for member, probs in members:
        own = member.apply_to(steps.states) % len(probs)  # Cell -1 takes the last distribution.
        cell_probs += rows @ membership(own, len(probs)).T @ probs
    order = np.lexsort((cell_probs @ atoms / counts, np.arange(partition.size) >= known_cells))
    partition = partition.reordered(order)
    precision = torch.float64 if len(members) == 1 else torch.float32  # Forests are large.
    return ReturnModel(
        log.states,
        torch.tensor(atoms),
        [member.partition for member in members],
        [torch.tensor(member.probs, dtype=precision) for member in members],
        partition,
        torch.tensor(counts[order]),
        torch.tensor(cell_probs[order]),
        log.gamma,
        estimator,
        Evidence.of(steps.states, log.completed.unknown, partition),
        log.markov,
    )

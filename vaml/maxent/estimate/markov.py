"""Whether a log is Markov: does the past foretell anything that the state does not?

If not, each step's surprise, its outcome less the mean outcome from its state, is uncorrelated
with the other surprises of its episode and with the state before.
"""

from typing import NamedTuple

import numpy as np

from vaml.maxent.estimate.growth import grow
from vaml.maxent.estimate.steps import Steps
from vaml.maxent.partition import Partition

_SIGNIFICANT = 6.0  # In standard errors. High, since few groups give the statistic a long tail.
_KINDS = 16


class Memory(NamedTuple):
    markov: bool
    kinds: np.ndarray | None  # Where episodes differ for good, the kind `[N]` of each row's one.


def find_memory(steps: Steps, rng: np.random.Generator) -> Memory:
    episodes = np.roll(steps.breaks, 1).cumsum() - 1
    goes_on = steps.discounts > 0
    if steps.states.ndim > 1:
        # Cells only approximate the state, so a small lasting surprise proves nothing.
        surprises = _surprises(steps.rewards, _reward_cells(steps, rng), goes_on)
        kinds = _kinds(steps, surprises, episodes, goes_on, least=0.05 * steps.rewards.var())
        return Memory(kinds is None, kinds)

    markov, everywhere = True, np.ones_like(goes_on)
    before = np.where(np.roll(steps.breaks, 1), -1, np.roll(steps.states, 1))
    pairs = np.unique(before * len(steps) + steps.states, return_inverse=True)[1]
    for outcomes, cells, known in [(steps.rewards, steps.states, everywhere), _targets(steps, rng)]:
        surprises = _surprises(outcomes, cells, known & goes_on)
        if (kinds := _kinds(steps, surprises, episodes, known & goes_on)) is not None:
            return Memory(False, kinds)
        surprises = _surprises(outcomes, cells, known)
        markov = markov and not any(_agreement(surprises, groups) for groups in (episodes, pairs))
    return Memory(markov, None)


def _targets(steps: Steps, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """r + γV(s'), the cells within which to compare it, and where s' is known.

    Each half of the episodes takes V from the other, so that V knows nothing of their future.
    """
    half = rng.integers(2, size=steps.episodes.max() + 1)[steps.episodes]
    cells, size = 2 * steps.states + half, 2 * steps.states.max() + 4
    returns = steps.stretches(np.inf).reward
    values = (np.bincount(cells, returns, size) + returns.mean()) / (
        np.bincount(cells, None, size) + 1
    )
    arrivals = np.where(steps.breaks, steps.next_states, np.roll(steps.states, -1))
    targets = steps.rewards + steps.discounts * values[2 * arrivals + 1 - half]
    return targets, cells, steps.has_next | ~steps.breaks | (steps.discounts == 0)


def _reward_cells(steps: Steps, rng: np.random.Generator) -> np.ndarray:
    rows = rng.permutation(len(steps))[:20_000]
    targets = (steps.rewards[rows] - steps.rewards.mean()) / (steps.rewards.std() or 1)
    tree = grow(steps.states[rows], targets, 256, least_rows=max(10, len(rows) // 1000))
    return Partition.of_leaves(tree).apply_to(steps.states)


def _surprises(outcomes: np.ndarray, cells: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Successors less their cell's mean among some `rows [N]`, and 0 in the others."""
    means = np.bincount(cells, outcomes * rows) / np.bincount(cells, rows).clip(min=1)
    surprises = (outcomes - means[cells]) * rows
    return np.where(abs(surprises) > 1e-9 * abs(outcomes).max(), surprises, 0)


def _agreement(surprises: np.ndarray, groups: np.ndarray) -> float:
    """The sum of the products of two surprises in one group, or 0 if chance could explain it."""

    def over_pairs(values: np.ndarray) -> float:
        return (np.square(np.bincount(groups, values)).sum() - values @ values) / 2

    scale = abs(surprises).max() or 1
    total, variance = over_pairs(surprises / scale), over_pairs(np.square(surprises / scale))
    return total * scale**2 if total > _SIGNIFICANT * max(variance, 1e-12) ** 0.5 else 0.0


def _kinds(
    steps: Steps, surprises: np.ndarray, episodes: np.ndarray, rows: np.ndarray, least: float = 0.0
) -> np.ndarray | None:
    """Episodes grouped by their mean surprise, if that part doubles the variance of the return."""
    if not (total := _agreement(surprises, episodes)):
        return None
    lengths = np.bincount(episodes, rows)
    covariance = total / (lengths @ (lengths - 1) / 2)
    if covariance <= max(least, surprises[rows].var() * (1 - steps.discounts.mean()) / 2):
        return None
    means = (np.bincount(episodes, surprises) / lengths.clip(min=1) / surprises.std())[:, None]
    return Partition.of_leaves(grow(means, means, _KINDS)).apply_to(means)[episodes]

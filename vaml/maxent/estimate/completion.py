"""The return from every logged step, with truncated episodes continued from other steps."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vaml.maxent.estimate.estimators import MONTE_CARLO, AtomGrid, ContinuousEstimator
from vaml.maxent.estimate.growth import grow
from vaml.maxent.estimate.steps import Steps
from vaml.maxent.partition import Partition


class Completed(NamedTuple):
    returns: np.ndarray  # Draws `[N, K]`.
    unknown: np.ndarray  # The mean discount `[N]` left where the log has nothing to continue with.


def complete(steps: Steps, kinds: np.ndarray | None, rng: np.random.Generator) -> Completed:
    """An episode carries on from the same state or small cell, in one of the same kind `[N]`."""
    if steps.states.ndim == 1:
        steps = steps if kinds is None else _within_kinds(steps, kinds)
        numbers = np.arange(steps.states.max() + 1)
        cells = steps.on_cells(Partition.of_states(numbers, numbers), rng)
        returns = cells.spliced_returns(MONTE_CARLO, rng)
        return Completed(returns, _unknown(cells, cells.next_states < 0, rng))

    # Cells are needed to complete returns, and returns to find cells, so alternate.
    first = np.zeros(len(steps), np.int64) if kinds is None else kinds
    cells = replace(steps, states=first, next_states=first)
    returns = cells.spliced_returns(MONTE_CARLO, rng)
    if kinds is not None:
        now, then = (np.column_stack([part, kinds]) for part in (steps.states, steps.next_states))
        steps = replace(steps, states=now, next_states=then)
    for _ in range(3 if steps.discounts[steps.breaks].any() else 0):
        estimator = ContinuousEstimator(
            steps, returns, AtomGrid.of(steps, returns), rng, draft=True
        )
        cells = steps.on_cells(Partition.of_leaves(estimator.grow()), rng)
        returns = cells.spliced_returns(MONTE_CARLO, rng)
    return Completed(returns, _unknown(cells, _dead_ends(steps), rng))


def _within_kinds(steps: Steps, kinds: np.ndarray) -> Steps:
    """Discrete steps in which each kind of episode has states of its own."""
    count = kinds.max() + 1
    then = np.where(steps.next_states < 0, -1, steps.next_states * count + kinds)
    return replace(steps, states=steps.states * count + kinds, next_states=then)


def _dead_ends(steps: Steps) -> np.ndarray:
    """The cuts `[N]` in a region of continuous states that no step is known to lead out of.

    The region must hold more cuts than would fall together by chance.
    """
    cuts = steps.breaks & (steps.discounts > 0)
    lost, logged = cuts & ~steps.has_next, cuts & steps.has_next
    if lost.all() or not cuts.any():
        return cuts
    points = np.vstack([steps.states, steps.next_states[logged]])
    stops = np.r_[lost, np.ones(logged.sum(), bool)]
    least = max(5, int(np.log(10 * points.size) / -np.log(stops.mean())))
    sample = np.random.default_rng(0).permutation(len(points))[:20_000]
    tree = grow(points[sample], 1.0 * stops[sample], 8, least_rows=least)
    regions = Partition.of_leaves(tree).apply_to(points)
    dead = (np.bincount(regions, ~stops) == 0)[regions]
    dead[: len(steps)][logged] = dead[len(steps) :]
    return dead[: len(steps)] & cuts


def _unknown(cells: Steps, dead_ends: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The return from each row if reaching one of the `dead_ends [N]` paid 1, and nothing else."""
    lost = cells.discounts * dead_ends
    if not lost.any():
        return lost
    paying = replace(cells, rewards=lost, discounts=cells.discounts - lost)
    return paying.spliced_returns(MONTE_CARLO, rng.spawn(1)[0]).mean(1)

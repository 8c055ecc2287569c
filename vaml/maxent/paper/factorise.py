"""Algorithm 2 of Zamboni, Metelli and Restelli (2023): progressive factorisation."""

import math
from collections import Counter
from collections.abc import Iterator
from functools import lru_cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from vaml.errors import VamlError, check_positive
from vaml.maxent.density.support import Support
from vaml.maxent.paper.evaluation import CellSums, has_solution, solve, variance_bound
from vaml.maxent.paper.joint import JointDensity

_MOST_SPLITS = 3_000_000  # Covers 16 states in two, three or four parts.
_BATCH = 4096


class Factorisation(NamedTuple):
    """A partition of the states, with Algorithm 1's solution on it."""

    cell_of_state: np.ndarray
    multipliers: np.ndarray
    nll: float
    bound: float


def factorise(
    states: ArrayLike,
    returns: ArrayLike,
    state_count: int,
    support: Support,
    *,
    parts: int = 2,
    beta: float = 450.0,
    delta: float = 0.1,
    bound: str = "corrected",
    max_splits: int = 30,
    exhaustive_up_to: int = 16,
) -> list[Factorisation]:
    """Split cells into K = `parts` equal parts for as long as J = β·NLL + B falls.

    Each round takes the best split of any cell. Cells of up to `exhaustive_up_to` states try every
    balanced split; larger ones sort their states by total return. Returns each partition passed
    through, from the single cell to the answer.
    """
    check_positive(beta=beta)
    if parts < 2:
        raise VamlError(f"parts must be at least 2, not {parts}.")
    states, returns = np.asarray(states), np.asarray(returns, np.float64)
    per_state = np.array(CellSums.of(np.arange(state_count), states, returns))

    def cost(found: Factorisation) -> float:
        return beta * found.nll + found.bound

    def best_splits(current: Factorisation, cell: int) -> Iterator[Factorisation]:
        """The best of each batch of the cell's splits."""
        members = np.flatnonzero(current.cell_of_state == cell)
        members = members[np.argsort(per_state[2, members], kind="stable")]
        cells = len(current.multipliers)
        numbers = np.array([cell, *range(cells, cells + parts - 1)])
        before = np.array([np.bincount(current.cell_of_state, row) for row in per_state])
        start = np.append(current.multipliers, np.full(parts - 1, current.multipliers[cell]))

        splits = _splits(len(members), parts, exhaustive=len(members) <= exhaustive_up_to)
        for batch in np.array_split(splits, math.ceil(len(splits) / _BATCH)):
            after = np.empty((len(before), len(batch), len(start)))
            after[..., :cells] = before[:, None]
            for part, number in enumerate(numbers):
                after[..., number] = per_state[:, members] @ (batch == part).T
            solvable = has_solution(CellSums(*after), support)
            if not solvable.any():
                continue
            sums = CellSums(*after[:, solvable])
            multipliers, nll = solve(sums, support, np.tile(start, (solvable.sum(), 1)))
            bounds = variance_bound(multipliers, sums, support, delta, bound)
            best = np.argmin(beta * nll + bounds)
            cell_of_state = current.cell_of_state.copy()
            cell_of_state[members] = numbers[batch[solvable][best]]
            yield Factorisation(cell_of_state, multipliers[best], nll[best], bounds[best])

    whole = JointDensity(np.zeros(state_count, np.int64), support).fit(states, returns)
    multiplier = whole.multipliers.numpy(force=True)[0]
    log_partition = np.log(state_count) + support.tilt(multiplier).log_partition
    nll = (log_partition - multiplier * returns.mean()).item()
    variance = whole.bound(states, returns, delta, bound)
    path = [Factorisation(whole.cell_of_state.numpy(), multiplier, nll, variance)]
    for _ in range(max_splits):
        current = path[-1]
        splittable = np.flatnonzero(np.bincount(current.cell_of_state) >= parts).tolist()
        candidates = (found for cell in splittable for found in best_splits(current, cell))
        best = min(candidates, key=cost, default=current)
        if cost(best) >= cost(current):
            break
        path.append(best)
    return path


def _splits(states: int, parts: int, exhaustive: bool) -> np.ndarray:
    """The part of each state in each candidate split, `[splits, states]`."""
    in_order = np.arange(states) * parts // states
    sizes = tuple(sorted(np.bincount(in_order).tolist()))
    if exhaustive:
        symmetries = math.prod(map(math.factorial, [*sizes, *Counter(sizes).values()]))
        if math.factorial(states) // symmetries <= _MOST_SPLITS:
            return _set_partitions(sizes)
    return in_order[None]


@lru_cache(maxsize=64)
def _set_partitions(sizes: tuple[int, ...]) -> np.ndarray:
    """Every way to form unordered groups of these sizes, once: group 0 holds item 0, and so on."""
    items = sum(sizes)
    if len(sizes) == 1:
        return np.zeros((1, items), np.int8)
    found = []
    for size in sorted(set(sizes)):
        place = sizes.index(size)
        later = _set_partitions(sizes[:place] + sizes[place + 1 :]) + 1
        others = np.array(list(combinations(range(1, items), items - size)))
        groups = np.zeros((len(others), len(later), items), np.int8)
        np.put_along_axis(groups, others[:, None], later[None], axis=2)
        found.append(groups.reshape(-1, items))
    return np.concatenate(found)

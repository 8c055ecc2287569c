"""The estimates among which cross-validation chooses."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from vaml.maxent.atoms import choose_atoms, cramer_basis, hats, membership, return_atoms
from vaml.maxent.estimate.bellman import BellmanOperator
from vaml.maxent.estimate.growth import Ancestry, grow
from vaml.maxent.estimate.steps import Steps
from vaml.maxent.partition import Partition, Tree

BELLMAN, MONTE_CARLO = 1, np.inf

_MOST_STATES = 20_000  # Beyond this, a distribution for each state takes too much memory.
_MOST_BELLMAN_WORK = 4e9  # Beyond this, the fixed point is sampled instead.
_TREES, _DRAFT_TREES, _LEAVES, _LEAF_ROWS = 32, 6, 512, 10
_ROWS_TO_GROW, _ROWS_TO_FILL = 20_000, 100_000


class Choice(NamedTuple):
    backup: float  # How many logged steps a return follows before it bootstraps.
    cells: int | None = None  # Without, discrete states stand alone and continuous use a forest.
    shrinkage: float = 0.0  # Of a forest's leaves; see `Ancestry.shrunk`.


class Member(NamedTuple):
    """Probabilities `[cells, A]` for a partition. Unseen states, in cell -1, take the last row."""

    partition: Partition
    probs: np.ndarray


class AtomGrid(NamedTuple):
    """The atoms `[A]`, and the Cramér basis `[A, B]` in which estimates are compared."""

    atoms: np.ndarray
    basis: np.ndarray
    spread: float

    @classmethod
    def of(cls, steps: Steps, returns: np.ndarray) -> AtomGrid:
        atoms, bins = (512, 32) if steps.states.ndim == 1 else (192, 16)
        points = return_atoms(returns, atoms, *steps.return_range())
        edges = choose_atoms(returns, bins)
        return cls(points, cramer_basis(points, edges), edges[-1] - edges[0])


class Estimator(ABC):
    """Estimates from some steps and their Monte Carlo `returns [N, K]`.

    A `draft` is for scoring only: it is cheaper, and its distributions are in the Cramér basis.
    """

    caution = 0.0  # The standard errors by which a later choice must beat an earlier one.

    def __init__(
        self,
        steps: Steps,
        returns: np.ndarray,
        grid: AtomGrid,
        rng: np.random.Generator,
        draft: bool,
    ) -> None:
        self.steps, self.returns, self.grid, self.rng, self.draft = steps, returns, grid, rng, draft
        self.samples = hats(returns, grid.atoms)

    @abstractmethod
    def choices(self, sizes: list[int]) -> list[Choice]:
        """The candidates with these numbers of cells. The preferred ones come first."""

    @abstractmethod
    def members(self, choices: list[Choice]) -> Iterator[tuple[Choice, Member]]:
        """One or more members for each choice, whose estimate is their mean."""

    def describe(self, choice: Choice) -> str:
        names = {BELLMAN: "Bellman", MONTE_CARLO: "Monte Carlo"}
        name = names.get(choice.backup, f"{choice.backup}-step Bellman")
        if choice.cells:
            return f"{name}, pooled within cells"
        return f"{name}, for each state" if self.steps.states.ndim == 1 else f"{name}, in a forest"

    def _in_basis(self, sums: Any) -> np.ndarray:
        if self.draft:
            return sums @ self.grid.basis
        return sums.toarray() if sparse.issparse(sums) else sums

    def _means(self, sums: Any, counts: np.ndarray) -> np.ndarray:
        """The mean distribution of each cell, then that of them all."""
        sums = self._in_basis(sums)
        return np.vstack([sums / counts.clip(min=1)[:, None], sums.sum(0) / counts.sum()])


class DiscreteEstimator(Estimator):
    """Each state's returns by Bellman's equation or Monte Carlo, alone or pooled within cells."""

    caution = 1.0

    def choices(self, sizes: list[int]) -> list[Choice]:
        alone = [None] if self.steps.states.max() < _MOST_STATES else []
        pairs = product([*alone, *sizes], (BELLMAN, MONTE_CARLO))
        return [Choice(backup, cells) for cells, backup in pairs]

    def members(self, choices: list[Choice]) -> Iterator[tuple[Choice, Member]]:
        seen, visits = np.unique(self.steps.states, return_counts=True)
        each_state = Partition.of_states(seen, np.arange(len(seen)))
        for backup, wanted in _by_backup(choices).items():
            sums = self._sums(each_state, backup)
            targets, points = self._summaries(sums, visits)
            leaves = max(choice.cells or 1 for choice in wanted)
            tree = grow(points, targets, leaves, weights=visits)
            for choice in wanted:
                if choice.cells is None:
                    yield choice, Member(each_state, self._means(sums, visits))
                    continue
                cells = Partition.of_leaves(tree.pruned(choice.cells)).apply_to(points)
                pool = membership(cells, cells.max() + 1)
                probs = self._means(pool @ sums, pool @ visits)
                yield choice, Member(Partition.of_states(seen, cells), probs)

    def _sums(self, each_state: Partition, backup: float) -> Any:
        """Each state's distribution times its visits, `[states, A]`, perhaps sparse."""
        steps, atoms = self.steps.on_cells(each_state, self.rng), self.grid.atoms
        total = membership(steps.states, each_state.size)
        if backup == MONTE_CARLO:
            return total @ self.samples
        if each_state.size <= _MOST_STATES:
            operator = BellmanOperator(steps, atoms)
            if operator.work <= _MOST_BELLMAN_WORK:
                visits = np.bincount(steps.states)[:, None]
                start = (total @ self.samples).toarray() / visits
                tolerance = self.grid.spread * (1e-3 if self.draft else 1e-7)
                return visits * operator.fixed_point(start, tolerance)
        return total @ hats(steps.spliced_returns(backup, self.rng, 1_000_000), atoms)

    def _summaries(self, sums: Any, visits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each state's Cramér coordinates, mean and spread, by which cells split."""
        atoms = (self.grid.atoms - self.grid.atoms[0]) / self.grid.spread
        mean, square = (sums @ np.stack([atoms, atoms**2], 1)).T / visits
        spread = np.sqrt((square - mean**2).clip(min=0).round(8))
        return sums @ self.grid.basis / visits[:, None], np.stack([mean, spread], 1).round(6)


class ContinuousEstimator(Estimator):
    """One tree with the best thresholds, or a forest with random ones."""

    def choices(self, sizes: list[int]) -> list[Choice]:
        forests = product((BELLMAN, 4, 16, MONTE_CARLO), [None], (1, 10, 100))
        return [Choice(MONTE_CARLO, size) for size in sizes] + list(map(Choice._make, forests))

    def members(self, choices: list[Choice]) -> Iterator[tuple[Choice, Member]]:
        if trees := {choice: choice.cells for choice in choices if choice.cells}:
            tree = self.grow(max(trees.values()), random=False)
            for choice, cells in trees.items():
                partition = Partition.of_leaves(tree.pruned(cells))
                pool = membership(partition.apply_to(self.steps.states), partition.size)
                yield choice, Member(partition, self._means(pool @ self.samples, pool.sum(1)))
        if forests := [choice for choice in choices if choice.cells is None]:
            for _ in range(_DRAFT_TREES if self.draft else _TREES):
                yield from self._random_members(forests)

    def grow(self, leaves: int = _LEAVES, random: bool = True) -> Tree:
        rows = self.rng.permutation(len(self.steps))[: _ROWS_TO_GROW if random else _ROWS_TO_FILL]
        targets = self.samples[rows] @ self.grid.basis
        least_rows = int(np.clip(len(rows) // 100, 1, _LEAF_ROWS))
        rng = self.rng if random else None
        return grow(self.steps.states[rows], targets, leaves, least_rows=least_rows, rng=rng)

    def _random_members(self, choices: list[Choice]) -> Iterator[tuple[Choice, Member]]:
        tree = self.grow()
        partition = Partition.of_leaves(tree)
        rows = self.steps.some_episodes(_ROWS_TO_FILL, self.rng)
        steps = self.steps.select(rows).on_cells(partition, self.rng)
        ancestry = Ancestry(tree, steps.states, steps.episodes)
        total = membership(steps.states, partition.size)
        for backup, wanted in _by_backup(choices).items():
            if backup == MONTE_CARLO:
                samples = self.samples[rows]
            else:
                returns = steps.spliced_returns(backup, self.rng, 20_000)
                samples = hats(returns, self.grid.atoms)
            sums = self._in_basis(total @ samples)
            for choice in wanted:
                yield choice, Member(partition, ancestry.shrunk(sums, choice.shrinkage))


def _by_backup(choices: list[Choice]) -> dict[float, list[Choice]]:
    groups: dict[float, list[Choice]] = {}
    for choice in choices:
        groups.setdefault(choice.backup, []).append(choice)
    return groups

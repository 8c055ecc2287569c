"""Logged steps, and samples of the return that follows each of them."""

from dataclasses import dataclass, fields, replace
from typing import NamedTuple

import numpy as np

from vaml.errors import VamlError
from vaml.maxent.partition import Partition

_NEGLIGIBLE_DISCOUNT = 1e-5


class Stretches(NamedTuple):
    """From each row to the row `last`: G = reward + discount · (the return after `last`)."""

    reward: np.ndarray
    discount: np.ndarray
    last: np.ndarray

    def join(self, rows: np.ndarray, following: np.ndarray) -> None:
        """Append the stretch of each `following` row to that of each of `rows`, in place."""
        self.reward[rows] += self.discount[rows] * self.reward[following]
        self.discount[rows] *= self.discount[following]
        self.last[rows] = self.last[following]


@dataclass(frozen=True)
class Steps:
    """One row per step. States are numbers from 0 `[N]`, or coordinates `[N, D]`."""

    states: np.ndarray
    next_states: np.ndarray
    has_next: np.ndarray
    rewards: np.ndarray
    discounts: np.ndarray  # γ, or 0 on termination.
    breaks: np.ndarray  # Whether the row below belongs to another episode.
    episodes: np.ndarray  # The units of cross-validation: episodes, or blocks of very long ones.

    def __len__(self) -> int:
        return len(self.rewards)

    def select(self, rows: np.ndarray) -> Steps:
        """The rows that a mask `[N]` chooses. An episode is cut where it leaves some out."""
        if rows.all():
            return self
        chosen = Steps(*(getattr(self, field.name)[rows] for field in fields(self)))
        return replace(chosen, breaks=chosen.breaks | np.append(~rows[1:], True)[rows])

    def some_episodes(self, rows: int, rng: np.random.Generator) -> np.ndarray:
        """A mask `[N]` of random episodes that have about this many rows, or of all there are."""
        lengths = np.bincount(self.episodes)
        order = rng.permutation(len(lengths))
        before = np.empty_like(lengths)
        before[order] = lengths[order].cumsum() - lengths[order]
        return before[self.episodes] < rows

    def stretches(self, length: float) -> Stretches:
        """The next `length` logged steps from each row, or as many as its episode has left.

        Stretches double in each pass, so `length` is a power of two, or infinite.
        """
        found = Stretches(self.rewards.copy(), self.discounts.copy(), np.arange(len(self)))
        rows, reached = np.arange(len(self)), 1
        while reached < length and len(rows):
            at_break: np.ndarray = self.breaks[found.last[rows]]
            rows = rows[~at_break]
            found.join(rows, found.last[rows] + 1)
            reached *= 2
        return found

    def on_cells(self, partition: Partition, rng: np.random.Generator) -> Steps:
        """These steps with cells for states. A next cell that no step leaves becomes -1."""
        cells = partition.apply_to(self.states)
        arrivals = np.roll(cells, -1)
        logged = self.breaks & self.has_next
        arrivals[logged] = partition.apply_to(self.next_states[logged])
        if (lost := self.breaks & ~self.has_next & (self.discounts > 0)).any():
            arrivals[lost] = np.append(arrivals, -1)[self._lenders(cells, lost, rng)]
        arrivals[~np.isin(arrivals, cells)] = -1
        return replace(self, states=cells, next_states=arrivals, has_next=np.ones_like(lost))

    def spliced_returns(
        self, length: float, rng: np.random.Generator, samples: int = 50_000
    ) -> np.ndarray:
        """Draws `[N, K]` of each row's return, continued wherever its stretch stops short.

        For steps `on_cells`: a stretch that stops in a cell carries on with that of a random row
        from there. Length 1 samples the fixed point of the distributional Bellman operator; an
        infinite length is Monte Carlo with truncated episodes completed. With few rows, K rises
        to give about `samples` draws in all.
        """
        found = self.stretches(length)
        draws = int(np.clip(samples // len(self), 1, 64)) if found.discount.any() else 1
        found = Stretches(*(np.tile(column, draws) for column in found))
        by_cell = np.argsort(np.tile(self.states, draws), kind="stable")
        sizes = draws * np.bincount(self.states)
        starts, sizes = np.r_[sizes.cumsum() - sizes, 0], np.r_[sizes, len(by_cell)]  # -1 is any.
        rows = np.arange(len(found.reward))
        for _ in range(40):
            rows = rows[found.discount[rows] > _NEGLIGIBLE_DISCOUNT]
            if not len(rows):
                # Letting the stretch repeat for what is left keeps a constant return exact.
                return (found.reward / (1 - found.discount)).reshape(draws, -1).T
            cells = self.next_states[found.last[rows]]
            offsets = (rng.random(len(rows)) * sizes[cells]).astype(np.int64)
            found.join(rows, by_cell[starts[cells] + offsets])
        raise VamlError("Some logged states never lead to termination, so gamma must be below 1.")

    def return_range(self) -> tuple[float, float]:
        """Bounds on the return of any sequence of the logged steps."""
        with np.errstate(divide="ignore", invalid="ignore"):  # γ may be 1.
            repeated_forever = self.rewards / (1 - self.discounts)
        return np.nanmin(repeated_forever), np.nanmax(repeated_forever)

    def _lenders(self, cells: np.ndarray, lost: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """For each step without a successor, one from its cell with the closest reward, or -1."""
        order = np.lexsort((rng.random(len(self)), self.rewards, cells))
        usable = (~lost & (self.discounts > 0))[order]
        below = usable.cumsum()[np.argsort(order)[lost]]
        neighbours = np.r_[-1, order[usable], -1][np.stack([below, below + 1])]
        neighbours[cells[neighbours] != cells[lost]] = -1
        gaps = np.abs(self.rewards[neighbours] - self.rewards[lost])
        gaps[neighbours < 0] = np.inf
        return np.where(gaps[0] <= gaps[1], *neighbours)

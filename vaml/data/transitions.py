"""Encoded experience, as models and losses see it."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import DataLoader, Sampler, TensorDataset


class Transitions(NamedTuple):
    """Steps in the order they happened. States and actions are rows of a `Codec`."""

    states: Tensor  # [N, D]
    actions: Tensor  # [N, A]
    rewards: Tensor  # [N]
    next_states: Tensor  # [N, D]
    terminated: Tensor  # [N], bool
    truncated: Tensor  # [N], bool

    @property
    def rows(self) -> int:
        return len(self.rewards)

    @property
    def ends(self) -> Tensor:
        """Whether each row is its episode's last."""
        ends = self.terminated | self.truncated
        ends[-1:] = True
        return ends

    @property
    def starts(self) -> Tensor:
        """Whether each row is its episode's first."""
        return self.ends.roll(1)

    @property
    def episodes(self) -> Tensor:
        """The episode that each row belongs to, counted from 0."""
        return self.starts.cumsum(0) - 1

    def take(self, rows: Tensor | slice) -> Transitions:
        return Transitions(*(column[rows] for column in self))

    def sample(self, count: int) -> Transitions:
        """Rows drawn uniformly, with replacement."""
        return self.take(torch.randint(self.rows, [count], device=self.rewards.device))

    def to(self, device: torch.device | str) -> Transitions:
        return Transitions(*(column.to(device) for column in self))

    def dataset(self) -> TensorDataset:
        """The rows for a `DataLoader`; `Transitions(*batch)` names a batch's columns again."""
        return TensorDataset(*self)

    def loader(self, batch_size: int, shuffle: bool = True) -> DataLoader:
        """A `DataLoader` that indexes whole batches, several times faster than row by row."""
        return DataLoader(self.dataset(), None, sampler=_Batches(self.rows, batch_size, shuffle))

    def spaced_episodes(self, share: float) -> Tensor:
        """Which rows lie in an evenly spaced `share` of the episodes, never the first."""
        episodes = self.episodes
        count = int(episodes[-1]) + 1
        chosen = torch.linspace(count - 1, 1, max(1, round(share * count))).round()
        return torch.isin(episodes, chosen.to(episodes)) & (episodes > 0)

    def held_out(self, share: float) -> Tensor:
        """Which rows to hold out: about `share` of them, as evenly spaced episodes.

        Where episodes are too few or too uneven for that, the last rows are held out instead.
        """
        held = self.spaced_episodes(share)
        if held.any() and share / 3 <= held.float().mean() <= min(2.5 * share, (1 + share) / 2):
            return held
        return torch.arange(self.rows).to(held.device) >= self.rows - max(
            1, round(share * self.rows)
        )

    def split(self, share: float) -> tuple[Transitions, Transitions]:
        """The training rows, and those that are `held_out`."""
        held = self.held_out(share)
        return self.take(~held), self.take(held)

    @staticmethod
    def concatenate(parts: Iterable[Transitions]) -> Transitions:
        """Join runs of episodes. One that stops without an end flag becomes truncated."""
        closed = (p._replace(truncated=p.truncated | p.ends & ~p.terminated) for p in parts)
        return Transitions(*(torch.cat(columns) for columns in zip(*closed, strict=True)))


class _Batches(Sampler[Tensor]):
    def __init__(self, rows: int, size: int, shuffle: bool) -> None:
        self.rows, self.size, self.shuffle = rows, size, shuffle

    def __len__(self) -> int:
        return -(-self.rows // self.size)

    def __iter__(self) -> Iterator[Tensor]:
        return iter((torch.randperm if self.shuffle else torch.arange)(self.rows).split(self.size))

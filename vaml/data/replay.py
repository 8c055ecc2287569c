"""The experience that a loop learns from."""

from collections.abc import Iterator
from itertools import groupby

import numpy as np
import torch
from torch import Tensor

from vaml.data.episodes import Episodes
from vaml.data.transitions import Transitions
from vaml.spaces import Codec, Window


class Replay:
    """Steps in the order they happened, on the CPU. It gives them as windows of `history`.

    An episode of T steps takes T + 1 rows of observations, with pictures and flags as bytes.
    Adding and sampling cost the same however many steps there are.
    """

    def __init__(self, observations: Codec, actions: Codec, history: int = 1) -> None:
        self.window, self._codecs = Window(observations, actions, history), (observations, actions)
        kinds = [_dtype(space) for _, space in observations.coordinates()]
        runs = [torch.empty(0, len(list(run)), dtype=dtype) for dtype, run in groupby(kinds)]
        self._frames = list(map(_Column, runs))  # Side by side, they make rows of observations.
        self._places = _Column(torch.empty(0, dtype=torch.long))  # Of each step's first frame.
        self._ages = _Column(torch.empty(0, dtype=torch.long))  # Steps since the episode's start.
        self._actions = _Column(torch.empty(0, actions.size))
        self._rewards = _Column(torch.empty(0))
        self._flags = _Column(torch.empty(0, 2, dtype=torch.bool))

    def __len__(self) -> int:
        return self._rewards.length

    @property
    def flags(self) -> Tensor:
        """Whether each step terminated, and whether it was truncated, `[N, 2]`."""
        return self._flags.rows

    @property
    def bytes_per_step(self) -> int:
        columns = [*self._frames, self._places, self._ages, self._actions, self._rewards]
        return sum(column.rows.itemsize * column.rows.shape[1:].numel() for column in columns)

    def reserve(self, steps: int) -> None:
        """Make room, so that growing never holds the frames twice. Unused room costs no memory."""
        for column in self._frames:
            column.reserve(steps + steps // 8)

    def add(self, steps: Transitions) -> None:
        """Append observed steps, which may go on with the last episode."""
        for rows in self._slices(steps.rows):
            self._add(steps.take(rows).to("cpu"))

    def add_episodes(self, episodes: Episodes, count: int) -> None:
        """Append the first `count` of their transitions, never holding many as floats."""
        for rows in self._slices(count):
            self._add(episodes.transitions(*self._codecs, rows))

    def take(self, rows: Tensor) -> Transitions:
        """The steps at `rows`, of any shape: `first + arange(H)[:, None]` gives sequences."""
        ages, join = self._ages.rows[rows], self.window.join
        back = [rows, *(rows - ages.clamp(max=lag) for lag in range(1, self.window.length))]
        places = [self._places.rows[earlier] for earlier in back]
        frames = [self._frames_at(place) for place in [places[0] + 1, *places]]
        actions = [self._actions.rows[earlier] for earlier in back]
        return Transitions(
            join(frames[1:], actions[1:], ages),
            actions[0],
            self._rewards.rows[rows],
            join(frames[:-1], actions[:-1], ages + 1),
            *self._flags.rows[rows].unbind(-1),
        )

    def sample(self, count: int, recent: float = 0.0) -> Transitions:
        """Steps drawn with replacement; a share `recent` of them from the newest quarter."""
        rows = torch.randint(len(self), [count])
        newest = rows[: round(recent * count)]
        newest.copy_(len(self) - 1 - newest // 4)
        return self.take(rows)

    def since(self, first: int) -> Transitions:
        """The steps from `first` on, or the newest of them if they would fill too much memory."""
        return self.take(torch.arange(max(first, len(self) - self.window.most_rows), len(self)))

    def summary(self) -> Transitions:
        """All steps or, where they would fill too much memory, those that are `spaced`."""
        return self.take(self.spaced(self.window.most_rows))

    def in_pieces(self, rows: Tensor) -> Iterator[Transitions]:
        """The steps at `rows`, a few at a time."""
        return (self.take(rows[part]) for part in self._slices(len(rows)))

    def spaced(self, most: int) -> Tensor:
        """About `most` evenly spaced rows, with the ends and starts of episodes; or all rows."""
        if len(self) <= most:
            return torch.arange(len(self))
        ends = self._flags.rows.any(-1)
        chosen = ends & ((ends.cumsum(0) - 1) % (1 + 4 * ends.sum() // most) == 0)
        spaced = torch.arange(len(self)) % (1 + len(self) // most) == 0
        return ((spaced & ~ends) | chosen | chosen.roll(1)).nonzero()[:, 0]

    def _slices(self, count: int) -> list[slice]:
        length = self.window.most_rows // 8
        return [slice(first, min(first + length, count)) for first in range(0, count, length)]

    def _add(self, steps: Transitions) -> None:
        stored, order = self._frames[0].length, torch.arange(steps.rows)
        is_new = (steps.states != steps.next_states.roll(1, 0)).any(-1)
        is_new[0] = not stored or (steps.states[0] != self._frames_at(order[:1] + stored - 1)).any()
        wanted = torch.stack([is_new, torch.ones_like(is_new)], 1)
        self._places.extend(stored + wanted.sum(1).cumsum(0) - 2)
        frames = torch.stack([steps.states, steps.next_states], 1)[wanted]
        parts = frames.split([column.rows.shape[1] for column in self._frames], 1)
        for column, part in zip(self._frames, parts, strict=True):
            column.extend(part)

        goes_on = stored and not self._flags.rows[-1].any()
        began = -1 - int(self._ages.rows[-1]) if goes_on else 0
        starts = order.where(steps.starts & (order > 0), began)
        self._ages.extend(order - starts.cummax(0).values)
        self._actions.extend(steps.actions)
        self._rewards.extend(steps.rewards)
        self._flags.extend(torch.stack([steps.terminated, steps.truncated], 1))

    def _frames_at(self, places: Tensor) -> Tensor:
        parts = [column.rows.index_select(0, places.flatten()).float() for column in self._frames]
        return (parts[0] if len(parts) == 1 else torch.cat(parts, 1)).unflatten(0, places.shape)


def _dtype(space: object) -> torch.dtype:
    is_bytes = getattr(space, "dtype", None) in (np.uint8, np.int8, np.bool_)
    return torch.uint8 if is_bytes else torch.float32


class _Column:
    """A tensor that grows at its end, with room to spare. Its type widens to fit what it gets."""

    def __init__(self, empty: Tensor) -> None:
        self.rows = self._room = empty
        self.length = 0

    def reserve(self, count: int) -> None:
        if count > len(self._room):
            self._room = self._room.new_empty(count, *self._room.shape[1:])
            self._room[: self.length] = self.rows
            self.rows = self._room[: self.length]

    def extend(self, rows: Tensor) -> None:
        end = self.length + len(rows)
        if rows.dtype != self._room.dtype and (rows.to(self._room.dtype) != rows).any():
            self._room = self.rows.to(torch.promote_types(rows.dtype, self.rows.dtype))
        if end > len(self._room):
            self.reserve(max(end, 3 * self.length // 2))
        self._room[self.length : end] = rows
        self.rows, self.length = self._room[:end], end

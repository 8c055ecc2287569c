"""The experience that a loop learns from."""

import numpy as np
import torch
from torch import Tensor

from vaml.data.transitions import Transitions
from vaml.spaces import Codec

_SUMMARY = 2**24  # The most numbers in the states of a `summary`.


class Replay:
    """Steps in the order they happened, on the CPU.

    An episode of T steps takes T + 1 rows of observations, as bytes if the space is one of bytes.
    Adding and sampling cost the same however many steps there are.
    """

    def __init__(self, observations: Codec, actions: Codec) -> None:
        is_bytes = all(space.dtype == np.uint8 for _, space in observations.coordinates())
        dtype = torch.uint8 if is_bytes and not observations.categories else torch.float32
        self._frames = _Column(torch.empty(0, observations.size, dtype=dtype))
        self._places = _Column(torch.empty(0, dtype=torch.long))  # Of each step's first frame.
        self._actions = _Column(torch.empty(0, actions.size))
        self._rewards = _Column(torch.empty(0))
        self._flags = _Column(torch.empty(0, 2, dtype=torch.bool))

    def __len__(self) -> int:
        return self._rewards.length

    def add(self, steps: Transitions) -> None:
        """Append steps, which may go on with the last episode."""
        steps, stored = steps.to("cpu"), self._frames.rows
        latest = stored[-1:] if len(stored) else torch.full_like(steps.states[:1], torch.nan)
        is_new = (steps.states != torch.cat([latest, steps.next_states[:-1]])).any(-1)
        wanted = torch.stack([is_new, torch.ones_like(is_new)], 1)
        self._places.extend(len(stored) + wanted.sum(1).cumsum(0) - 2)
        self._frames.extend(torch.stack([steps.states, steps.next_states], 1)[wanted])
        self._actions.extend(steps.actions)
        self._rewards.extend(steps.rewards)
        self._flags.extend(torch.stack([steps.terminated, steps.truncated], 1))

    def take(self, rows: Tensor) -> Transitions:
        """The steps at `rows`, of any shape: `first + arange(H)[:, None]` gives windows."""
        places, frames = self._places.rows[rows], self._frames.rows
        return Transitions(
            frames[places].float(),
            self._actions.rows[rows],
            self._rewards.rows[rows],
            frames[places + 1].float(),
            *self._flags.rows[rows].unbind(-1),
        )

    def sample(self, count: int, recent: float = 0.0) -> Transitions:
        """Steps drawn with replacement; a share `recent` of them from the newest quarter."""
        rows = torch.randint(len(self), [count])
        newest = rows[: round(recent * count)]
        newest.copy_(len(self) - 1 - newest // 4)
        return self.take(rows)

    def since(self, first: int) -> Transitions:
        return self.take(torch.arange(first, len(self)))

    def summary(self) -> Transitions:
        """All steps or, where they would fill too much memory, evenly spaced ones and the ends."""
        ends = self._flags.rows.any(-1)
        stride = 1 + len(self) * self._frames.rows.shape[1] // _SUMMARY
        kept = (torch.arange(len(self)) % stride == 0) | ends | ends.roll(1)
        return self.take(kept.nonzero()[:, 0])


class _Column:
    """A tensor that grows at its end, with room to spare. Its type widens to fit what it gets."""

    def __init__(self, empty: Tensor) -> None:
        self.rows = self._room = empty
        self.length = 0

    def extend(self, rows: Tensor) -> None:
        end = self.length + len(rows)
        if rows.dtype != self._room.dtype and (rows.to(self._room.dtype) != rows).any():
            self._room = self._room.to(rows.dtype)
        if end > len(self._room):
            self._room = self._room.new_empty(max(end, 3 * self.length // 2), *rows.shape[1:])
            self._room[: self.length] = self.rows
        self._room[self.length : end] = rows
        self.rows, self.length = self._room[:end], end

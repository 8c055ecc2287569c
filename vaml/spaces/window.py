"""The last few observations of an episode, and the actions between them, as one row."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from vaml.errors import VamlError, check_limit, check_positive
from vaml.spaces.codec import Codec
from vaml.spaces.pictures import has_picture

_LONGEST, _WIDEST = 256, 2_000_000
_MOST_NUMBERS = 2**24


class Window:
    """Rows of `codec` for `length` observations x and the `length` - 1 actions a between them.

    A window of one is the observation itself. A longer one holds, in this order:

    - the newest change of the continuous coordinates, x_t - x_{t-1};
    - x_{t-1}, and then the earlier changes;
    - for each earlier step, its discrete coordinates and its action, with categories one-hot;
    - the discrete coordinates of x_t.

    Velocities are thus coordinates with scales of their own. Only the first and the last part are
    `new`: the others follow from the window before. Before an episode's start, nothing changes and
    all steps are zeros.
    """

    def __init__(self, observations: Codec, actions: Codec | None = None, length: int = 1) -> None:
        check_positive(history=length)
        check_limit("history", length, _LONGEST, "Lower it, and hold actions with env.repeat.")
        size, remedy = length * observations.size, "Lower env.history or env.pixels."
        check_limit("The size of a history", size, _WIDEST, remedy)
        self.observations, self.length = observations, length
        self.codec = observations
        if length == 1:
            return
        if actions is None:
            raise VamlError("A history holds actions too. Give their codec as actions=.")
        self.actions = actions
        self._step = sum(observations.categories) + actions.continuous + sum(actions.categories)
        level = np.stack([observations.low, observations.high])
        change = level - level[::-1]
        steps = np.repeat([[-np.inf], [np.inf]], (length - 1) * self._step, 1)
        known = np.hstack([level, *[change] * (length - 2), steps])
        self.sizes = [observations.continuous, known.shape[1], len(observations.categories)]
        self.codec = Codec(_space(np.hstack([change, known]), observations.categories))
        self.new = Codec(_space(change, observations.categories))
        self.known_with_action = Codec(spaces.Tuple([_space(known, ()), actions.space]))

    @property
    def most_rows(self) -> int:
        """How many windows to hold at once, which for pictures is only some hundreds."""
        numbers = _MOST_NUMBERS // (2 if has_picture(self.observations.space) else 1)
        return max(numbers // self.codec.size, 16)

    def join(self, frames: Sequence[Tensor], actions: Sequence[Tensor], ages: Tensor) -> Tensor:
        """Rows `[..., size]` from observations `[..., O]` and actions `[..., A]`, newest first.

        `ages` `[...]` counts each episode's steps so far. Further back, `frames` repeat its first.
        """
        if self.length == 1:
            return frames[0]
        values = [frame[..., : self.sizes[0]] for frame in frames]
        changes = [newer - older for newer, older in pairwise(values)]
        steps = [
            self._taken(frame[..., self.sizes[0] :], action) * (ages > lag)[..., None]
            for lag, (frame, action) in enumerate(zip(frames[1:], actions, strict=True))
        ]
        labels = frames[0][..., self.sizes[0] :]
        return torch.cat([changes[0], values[1], *changes[1:], *steps, labels], -1)

    def newest(self, rows: Tensor) -> Tensor:
        """The last observation `[..., O]` of each window."""
        if self.length == 1:
            return rows
        change, known, labels = rows.split(self.sizes, -1)
        return torch.cat([known[..., : self.sizes[0]] + change, labels], -1)

    def carried(self, rows: Tensor, actions: Tensor) -> Tensor:
        """The part of the next window that is known once `actions` are chosen."""
        change, known, labels = rows.split(self.sizes, -1)
        count, older = self.sizes[0], (self.length - 2) * self.sizes[0]
        before, changes, steps = known.tensor_split([count, count + older], -1)
        changes = torch.cat([change, changes], -1)[..., :older]
        steps = [self._taken(labels, actions), steps[..., : -self._step]]
        return torch.cat([before + change, changes, *steps], -1)

    def columns(self, part: slice) -> list[slice]:
        """Where rows hold a part of the observations at each time. It is a Box or has flags."""
        if self.length == 1:
            return [part]
        count, width = self.sizes[0], part.stop - part.start
        if part.start < count:
            firsts = range(part.start, self.length * count, count)
            return [slice(first, first + width) for first in firsts]
        place, end = part.start - count, self.codec.continuous
        offset = self.length * count + sum(self.observations.categories[:place])
        earlier = [slice(x + 1, x + 2 * width, 2) for x in range(offset, end, self._step)]
        return [slice(end + place, end + place + width), *earlier]

    def names(self, logged: Sequence[str] | None = None) -> tuple[str, ...]:
        """A name for each column, from any that a log gives to a plain vector."""
        own = [name for name, _ in self.observations.coordinates()]
        names = list(logged) if logged and not self.observations.categories else own
        if self.length == 1:
            return tuple(names)
        amounts, labels = names[: self.sizes[0]], names[self.sizes[0] :]
        actions = [name for name, _ in self.actions.coordinates("action")]
        counts = [*self.observations.categories, *[0] * self.actions.continuous]
        parts = zip(labels + actions, [*counts, *self.actions.categories], strict=True)
        step = [(name, f" is #{i}" * bool(n)) for name, n in parts for i in range(max(n, 1))]
        return (
            *(f"change of {name}" for name in amounts),
            *(f"{name}[-1]" for name in amounts),
            *(f"change of {name}[-{k}]" for k in range(1, self.length - 1) for name in amounts),
            *(f"{name}[-{k}]{value}" for k in range(1, self.length) for name, value in step),
            *labels,
        )

    def _taken(self, labels: Tensor, actions: Tensor) -> Tensor:
        amounts, choices = actions.tensor_split([self.actions.continuous], -1)
        parts = [self.observations.one_hot(labels), amounts, self.actions.one_hot(choices)]
        return torch.cat(parts, -1)


def _space(bounds: np.ndarray, categories: tuple[int, ...]) -> Space:
    box = [spaces.Box(*bounds.astype(np.float32))] if bounds.size else []
    parts = [*box, *([spaces.MultiDiscrete(list(categories))] if categories else [])]
    return parts[0] if len(parts) == 1 else spaces.Tuple(parts)

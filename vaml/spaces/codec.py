"""Batches of Gymnasium observations and actions as flat tensors, and back."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from vaml.errors import VamlError
from vaml.spaces.descriptions import build_space, describe_space, unsupported


class _Leaf(NamedTuple):
    """An array-valued space inside a nest of Dicts and Tuples."""

    path: tuple[str | int, ...]
    space: Any
    columns: slice
    start: np.ndarray | None  # The lowest value of each discrete entry; None for a Box.


class Codec:
    """Converts batches from a space to float32 rows `[N, size]`.

    A row holds the `continuous` Box coordinates first, then a zero-based index for each discrete
    part, which has `categories[i]` values. A batch from a Dict or Tuple is a dict or tuple of
    arrays, as in Gymnasium's vector environments.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        found = list(_walk(space, ()))
        boxes = [leaf for _, leaf in found if isinstance(leaf, spaces.Box)]
        self.low = np.array([x for box in boxes for x in box.low.flat], np.float32)
        self.high = np.array([x for box in boxes for x in box.high.flat], np.float32)
        self.continuous = len(self.low)
        self.categories: tuple[int, ...] = ()
        self._leaves = []
        column = 0
        for path, leaf in sorted(found, key=lambda item: not isinstance(item[1], spaces.Box)):
            start = None
            if not isinstance(leaf, spaces.Box):
                counts = np.broadcast_to(_counts(leaf), leaf.shape).ravel()
                start = np.broadcast_to(getattr(leaf, "start", 0), leaf.shape).ravel()
                self.categories += tuple(counts.tolist())
            width = math.prod(leaf.shape)
            self._leaves.append(_Leaf(path, leaf, slice(column, column + width), start))
            column += width
        self.size = column

    @property
    def finite(self) -> bool:
        return self.continuous == 0

    @property
    def count(self) -> int:
        """The number of combinations of the discrete parts."""
        return math.prod(self.categories)

    def bounds(self) -> Tensor:
        """The least and the greatest row, `[2, size]`."""
        counts = np.array(self.categories, np.float32)
        return torch.from_numpy(
            np.stack([np.r_[self.low, 0 * counts], np.r_[self.high, counts - 1]])
        )

    def copy_space(self) -> Space:
        """The space again, with a random generator of its own."""
        return build_space(describe_space(self.space))

    def encode(self, batch: Any) -> Tensor:
        """A batch of N elements as `[N, size]`."""
        parts = [self._encode_leaf(leaf, batch) for leaf in self._leaves]
        rows = np.concatenate(parts, axis=1, dtype=np.float32)
        if not np.isfinite(rows).all():
            row = np.argwhere(~np.isfinite(rows))[0, 0]
            raise VamlError(f"Row {row} holds a NaN or an infinity; {self.space} needs numbers.")
        return torch.from_numpy(rows)

    def decode(self, rows: Tensor) -> Any:
        """Rows `[N, size]` as a batch that the space contains: Boxes are clipped to bounds."""
        array = rows.numpy(force=True)
        values = {}
        for path, space, columns, start in self._leaves:
            part = array[:, columns]
            if start is None:
                part = part if space.dtype.kind == "f" else part.round()
                part = part.reshape(-1, *space.shape).clip(space.low, space.high)
            else:
                part = (part.astype(np.int64) + start).reshape(-1, *space.shape)
            values[path] = part.astype(space.dtype, copy=False)
        return _nest(self.space, (), values)

    def stack(self, elements: list[Any]) -> Any:
        """Single elements of the space as one batch."""
        values = {
            leaf.path: np.array([_at(element, leaf.path) for element in elements])
            for leaf in self._leaves
        }
        return _nest(self.space, (), values)

    def element(self, batch: Any, row: int) -> Any:
        """One element of a batch. A Discrete gives a plain int."""
        values = {}
        for leaf in self._leaves:
            value = _at(batch, leaf.path)[row, ...]
            values[leaf.path] = int(value) if isinstance(leaf.space, spaces.Discrete) else value
        return _nest(self.space, (), values)

    def index(self, rows: Tensor) -> Tensor:
        """The place `[...]` of finite rows `[..., size]` in `enumerate()`."""
        index = rows[..., 0].long()
        for column, count in enumerate(self.categories[1:], start=1):
            index = index * count + rows[..., column].long()
        return index

    def enumerate(self) -> Tensor:
        """Every element of a finite space, `[count, size]`."""
        return torch.from_numpy(np.indices(self.categories).reshape(self.size, -1).T.copy()).float()

    def _encode_leaf(self, leaf: _Leaf, batch: Any) -> np.ndarray:
        array = np.asarray(_at(batch, leaf.path))
        if array.ndim == 0 or array.shape[1:] != leaf.space.shape:
            raise VamlError(
                f"Expected a batch of shape {('N', *leaf.space.shape)} for {leaf.space}, "
                f"got {array.shape}."
            )
        array = array.reshape(len(array), leaf.columns.stop - leaf.columns.start)
        if leaf.start is None:
            return array
        index = array - leaf.start
        outside = (index < 0) | (index >= np.ravel(_counts(leaf.space))) | (index % 1 != 0)
        if outside.any():
            row = np.argwhere(outside)[0, 0]
            raise VamlError(f"Row {row} holds {array[row].tolist()}, outside {leaf.space}.")
        return index


def action_codec(space: Space) -> Codec:
    """The codec of a space that planners can search."""
    bounded = isinstance(space, spaces.Box) and space.is_bounded()
    if not (bounded or isinstance(space, spaces.Discrete | spaces.MultiDiscrete)):
        raise VamlError(
            f"The action space {space} is not supported. "
            "Wrap the environment to take a Discrete, a MultiDiscrete or a bounded Box."
        )
    return Codec(space)


def _walk(space: Space, path: tuple[str | int, ...]) -> Iterator[tuple[tuple[str | int, ...], Any]]:
    match space:
        case spaces.Dict():
            for key, part in space.items():
                yield from _walk(part, (*path, key))
        case spaces.Tuple():
            for place, part in enumerate(space):
                yield from _walk(part, (*path, place))
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            yield path, space
        case _:
            raise unsupported(space)


def _nest(space: Space, path: tuple[str | int, ...], values: dict[Any, Any]) -> Any:
    if path in values:
        return values[path]
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, (*path, key), values) for key, part in space.items()}
    assert isinstance(space, spaces.Tuple)
    return tuple(_nest(part, (*path, place), values) for place, part in enumerate(space))


def _at(nest: Any, path: tuple[str | int, ...]) -> Any:
    for key in path:
        nest = nest[key]
    return nest


def _counts(space: Any) -> Any:
    if isinstance(space, spaces.MultiBinary):
        return 2
    return space.n if isinstance(space, spaces.Discrete) else space.nvec

"""Batches of Gymnasium observations and actions as flat tensors, and back."""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from vaml.errors import VamlError, check_limit
from vaml.spaces.descriptions import build_space, describe_space, unsupported
from vaml.spaces.logged import Categories, Labels, Record

_HUGE = 2.0**62  # An integer bound beyond this only says that there is none.
_MOST_COORDINATES, _MOST_VALUES, _MOST_ACTIONS, _MOST_LISTED = 200_000, 100_000, 10_000, 10_000_000


class _Field(NamedTuple):
    """One of a Record's columns, found by place in a vector or by name in a mapping."""

    place: int
    name: str
    among: int


_Path = tuple[str | int | _Field, ...]


class _Leaf(NamedTuple):
    """An array-valued space inside a nest of Dicts, Tuples and Records."""

    path: _Path
    space: Any
    columns: slice
    start: np.ndarray | None  # The lowest value of each discrete entry; None for a Box.


class Codec:
    """Converts batches from a space to float32 rows `[N, size]`.

    A row holds the `continuous` Box coordinates first, then a zero-based index for each discrete
    part, which has `categories[i]` values. A batch from a Dict or Tuple is a dict or tuple of
    arrays, as in Gymnasium's vector environments. Where the space has `Labels`, a batch may
    hold their texts.
    """

    def __init__(self, space: Space) -> None:
        self.space = space
        found = list(_walk(space, ()))
        boxes = [leaf for _, leaf in found if isinstance(leaf, spaces.Box)]
        self.low, self.high = np.hstack([np.empty((2, 0), np.float32), *map(_bounds, boxes)])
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

    def parts(self, name: str = "state") -> list[tuple[str, Any, slice]]:
        """Each array-valued space, with a name for people and its columns in a row."""
        return [
            ("/".join(str(getattr(key, "name", key)) for key in path) or name, space, columns)
            for path, space, columns, _ in self._leaves
        ]

    def coordinates(self, name: str = "state") -> list[tuple[str, Any]]:
        """For each column of a row, a name for people and the array-valued space it belongs to."""
        return [
            (f"{stem}_{i}" if space.shape else stem, space)
            for stem, space, columns in self.parts(name)
            for i in range(columns.stop - columns.start)
        ]

    def bounds(self) -> Tensor:
        """The least and the greatest row, `[2, size]`."""
        counts = np.array(self.categories, np.float32)
        return torch.from_numpy(
            np.stack([np.r_[self.low, 0 * counts], np.r_[self.high, counts - 1]])
        )

    def copy_space(self) -> Space:
        """The space again, with a random generator of its own."""
        return build_space(describe_space(self.space))

    def encode(self, batch: Any, terminal: Any = False) -> Tensor:
        """A batch of N elements as `[N, size]`.

        No model predicts a `terminal` one, `[N]`, so it may lie outside a discrete space.
        """
        parts = [self._encode_leaf(leaf, batch, terminal) for leaf in self._leaves]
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
                part = part if space.dtype.kind == "f" else part.round().clip(-_HUGE, _HUGE)
                part = part.reshape(-1, *space.shape).clip(space.low, space.high)
            elif isinstance(space, Categories):
                part = np.take(space.values, part[:, 0].astype(np.int64))
            else:
                part = (part.astype(np.int64) + start).reshape(-1, *space.shape)
            values[path] = part.astype(space.dtype, copy=False)
        return _nest(self.space, (), values)

    def flatten(self, batch: Any) -> Tensor:
        """Like `encode`, for tensors too, which stay on their device. Only shapes are checked."""
        parts = []
        for path, space, columns, start in self._leaves:
            part, width = torch.as_tensor(_at(batch, path)), columns.stop - columns.start
            if part.ndim == 0 or part.shape[1:].numel() != width:
                raise VamlError(
                    f"Expected a batch of shape {('N', *space.shape)} for {space}, "
                    f"got {tuple(part.shape)}."
                )
            part = part.reshape(-1, width).float()
            parts.append(part if start is None else part - part.new_tensor(start))
        return torch.cat(parts, 1)

    def unflatten(self, rows: Tensor) -> Any:
        """The inverse of `flatten`. Gradients pass through Boxes; discrete parts are int64."""
        values = {}
        for path, space, columns, start in self._leaves:
            part = rows[:, columns]
            part = part if start is None else (part + part.new_tensor(start)).long()
            values[path] = part.reshape(-1, *space.shape)
        return _nest(self.space, (), values)

    def stack(self, elements: list[Any]) -> Any:
        """Single elements of the space as one batch."""
        values = {
            leaf.path: _numbers(leaf.space, [_at(element, leaf.path) for element in elements])
            for leaf in self._leaves
        }
        return _nest(self.space, (), values)

    def element(self, batch: Any, row: int) -> Any:
        """One element of a batch. A Discrete or `Categories` gives a plain number."""
        values = {}
        for leaf in self._leaves:
            value = _at(batch, leaf.path)[row, ...]
            single = isinstance(leaf.space, spaces.Discrete | Categories)
            values[leaf.path] = value.astype(leaf.space.dtype).item() if single else value
        return _nest(self.space, (), values)

    def index(self, rows: Tensor) -> Tensor:
        """The place `[...]` of finite rows `[..., size]` in `enumerate()`."""
        index = rows[..., 0].long()
        for column, count in enumerate(self.categories[1:], start=1):
            index = index * count + rows[..., column].long()
        return index

    def one_hot(self, labels: Tensor) -> Tensor:
        """The discrete columns of rows, `[..., parts]`, as `[..., sum(categories)]`."""
        parts, values = self._cells.to(labels.device)
        return (labels[..., parts] == values).to(labels.dtype)

    def enumerate(self) -> Tensor:
        """Every element of a finite space, `[count, size]`."""
        check_limit("The number of states to list", self.count, _MOST_LISTED, "Use model=gaussian.")
        return torch.from_numpy(np.indices(self.categories).reshape(self.size, -1).T.copy()).float()

    @cached_property
    def _cells(self) -> Tensor:
        """The part and the value that each one-hot column stands for, `[2, sum(categories)]`."""
        counts = torch.tensor(self.categories, dtype=torch.long)
        parts = torch.repeat_interleave(counts)
        return torch.stack([parts, torch.arange(len(parts)) - (counts.cumsum(0) - counts)[parts]])

    def _encode_leaf(self, leaf: _Leaf, batch: Any, terminal: Any) -> np.ndarray:
        array = _numbers(leaf.space, _at(batch, leaf.path))
        if array.ndim == 0 or array.shape[1:] != leaf.space.shape:
            raise VamlError(
                f"Expected a batch of shape {('N', *leaf.space.shape)} for {leaf.space}, "
                f"got {array.shape}."
            )
        array = array.reshape(len(array), leaf.columns.stop - leaf.columns.start)
        if leaf.start is None:
            return array
        if isinstance(leaf.space, Categories):
            index = _places(leaf.space, array)
        else:
            index = array - leaf.start.astype(np.int64)
        outside = (index < 0) | (index >= np.ravel(_counts(leaf.space))) | (index % 1 != 0)
        if not outside.any():
            return index
        if (wrong := outside.any(1) & ~np.asarray(terminal)).any():
            row = wrong.argmax()
            raise VamlError(
                f"Row {row} holds {array[row].tolist()}, outside {leaf.space}. Use data from the "
                "same task, or have the environment declare a wider space."
            )
        return np.where(outside, 0, index)


def observation_codec(space: Space) -> Codec:
    """The codec of a space that models can predict."""
    codec, remedy = Codec(space), "Wrap the environment, or use types=, to give "
    check_limit("The observation's size", codec.size, _MOST_COORDINATES, f"{remedy}fewer numbers.")
    values = sum(codec.categories)
    check_limit("The number of discrete states", values, _MOST_VALUES, f"{remedy}them as numbers.")
    return codec


def action_codec(space: Space) -> Codec:
    """The codec of a space that planners can search."""
    if isinstance(space, Record) and not Codec(space).finite:
        raise VamlError(
            f"The actions mix numbers and categories, which planners cannot search: {space}. "
            "Declare them alike, as with types={'action': 'category'}."
        )
    bounded = isinstance(space, spaces.Box) and space.is_bounded()
    if not (bounded or isinstance(space, spaces.Discrete | spaces.MultiDiscrete | Categories)):
        raise VamlError(
            f"The action space {space} is not supported. "
            "Wrap the environment to take a Discrete, a MultiDiscrete or a bounded Box."
        )
    codec, remedy = (
        Codec(space),
        "Split them into the parts of a MultiDiscrete, or use a small Box.",
    )
    actions = codec.continuous + sum(codec.categories)
    check_limit("The number of actions", actions, _MOST_ACTIONS, remedy)
    return codec


def _walk(space: Space, path: _Path) -> Iterator[tuple[_Path, Any]]:
    match space:
        case spaces.Dict():
            for key, part in space.items():
                yield from _walk(part, (*path, key))
        case spaces.Tuple():
            for place, part in enumerate(space):
                yield from _walk(part, (*path, place))
        case Record():
            for field, part in zip(_fields(space), space.parts.values(), strict=True):
                yield (*path, field), part
        case Categories():
            yield path, space
        case spaces.Box() | spaces.Discrete() | spaces.MultiDiscrete() | spaces.MultiBinary():
            yield path, space
        case _:
            raise unsupported(space)


def _nest(space: Space, path: _Path, values: dict[Any, Any]) -> Any:
    if path in values:
        return values[path]
    if isinstance(space, Record):
        return np.stack([values[*path, field] for field in _fields(space)], -1, dtype=space.dtype)
    if isinstance(space, spaces.Dict):
        return {key: _nest(part, (*path, key), values) for key, part in space.items()}
    assert isinstance(space, spaces.Tuple)
    return tuple(_nest(part, (*path, place), values) for place, part in enumerate(space))


def _fields(space: Record) -> list[_Field]:
    return [_Field(place, name, len(space.parts)) for place, name in enumerate(space.parts)]


def _at(nest: Any, path: _Path) -> Any:
    for key in path:
        nest = _column(nest, key) if isinstance(key, _Field) else nest[key]
    return nest


def _column(records: Any, field: _Field) -> Any:
    if hasattr(records, "keys"):  # A dict or a DataFrame.
        if field.name not in records:
            raise VamlError(f"There is no column {field.name!r}. Give every logged column.")
        return records[field.name]
    array = records if isinstance(records, np.ndarray) else np.array(records, object)
    if array.shape[-1:] != (field.among,):
        raise VamlError(f"Expected {field.among} columns, got an array of shape {array.shape}.")
    return array[..., field.place][()]


def _numbers(space: Space, batch: Any) -> np.ndarray:
    """A batch as an array of numbers, with each label replaced by its index."""
    array = np.asarray(batch)
    if array.dtype.kind not in "OU":
        return array
    cells = np.array(batch, object).ravel().tolist()
    if isinstance(space, Labels):
        index = {text: place for place, text in enumerate(space.values)}
        cells = [index.get(cell, cell) for cell in cells]
    if texts := [cell for cell in cells if isinstance(cell, str)]:
        raise VamlError(f"{texts[0]!r} is outside {space}.")
    return np.array(cells).reshape(array.shape)


def _places(space: Categories, array: np.ndarray) -> np.ndarray:
    """The index of each value, or -1. Fractions match at single precision."""
    values = np.array(space.values)
    if values.dtype.kind == "f":
        values, array = values.astype(np.float32), array.astype(np.float32)
    index = np.searchsorted(values, array).clip(max=len(values) - 1)
    return np.where(values[index] == array, index, -1)


def _bounds(box: spaces.Box) -> np.ndarray:
    """The low and the high of each coordinate, `[2, size]`, infinite where there is none."""
    low = np.where(box.bounded_below, box.low, -np.inf)
    high = np.where(box.bounded_above, box.high, np.inf)
    bounds = np.array([low.ravel(), high.ravel()], np.float64)
    limit = float(np.finfo(np.float32).max) if box.low.dtype.kind == "f" else _HUGE
    return np.where(abs(bounds) > limit, np.copysign(np.inf, bounds), bounds).astype(np.float32)


def _counts(space: Any) -> Any:
    if isinstance(space, spaces.MultiBinary):
        return 2
    return space.nvec if isinstance(space, spaces.MultiDiscrete) else space.n

"""The space that logged arrays suggest, and logged arrays in the shape that a space expects."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space, spaces

from vaml.data.arrays import Batch
from vaml.errors import VamlError
from vaml.spaces import Categories, Labels, Record
from vaml.spaces.pictures import is_picture

NUMBER, CATEGORY = "number", "category"
MAX_CATEGORIES = 1024  # Whole numbers with more values than this are amounts, unless declared.
_FEW = 16


class Coordinate(NamedTuple):
    """What is known of one column of a state or action, apart from its values."""

    name: str
    kind: str | None = None  # NUMBER or CATEGORY; without, the values decide.
    labels: tuple[str, ...] | None = None  # The texts that its values index.


def infer_space(*batches: Batch, bounded: bool) -> Space:
    """A space that contains `batches`. Only integer arrays may be categories."""
    first = batches[0]
    if isinstance(first, dict):
        parts = [infer_space(*(b[key] for b in batches), bounded=bounded) for key in first]
        return spaces.Dict(list(zip(first, parts, strict=True)))
    if isinstance(first, tuple):
        return spaces.Tuple(infer_space(*p, bounded=bounded) for p in zip(*batches, strict=True))
    if first.ndim > 2 and first.dtype in (np.uint8, np.bool_) and not bounded:
        high, dtype = (255, np.uint8) if first.dtype == np.uint8 else (1, np.bool_)
        if is_picture(picture := spaces.Box(0, high, first.shape[1:], dtype)):
            return picture
    if first.ndim > 2 or first.dtype.kind == "f":
        return _box(batches, bounded)
    rows = [batch.reshape(len(batch), -1) for batch in batches]
    return space_of_columns(rows, [Coordinate(str(i)) for i in range(rows[0].shape[1])], bounded)


def space_of_columns(
    batches: Sequence[np.ndarray], coordinates: Sequence[Coordinate], bounded: bool
) -> Space:
    """The space of rows `[N, D]`. A Box is tight around them if `bounded`, else infinite.

    Undeclared columns are categories only if all of them look it, so a switch among readings
    stays a number.
    """
    kinds = [coordinate.kind for coordinate in coordinates]
    undeclared = (column for column, kind in enumerate(kinds) if kind is None)
    counts = (_count_categories(*(batch[:, i] for batch in batches)) for i in undeclared)
    total = 0
    coded = NUMBER not in kinds and all((total := total + n) <= MAX_CATEGORIES for n in counts)
    kinds = [kind or (CATEGORY if coded else NUMBER) for kind in kinds]
    if CATEGORY not in kinds:
        return _box(batches, bounded)

    parts: dict[str, Any] = {}
    for place, ((name, _, labels), kind) in enumerate(zip(coordinates, kinds, strict=True)):
        columns = [batch[:, place] for batch in batches]
        if labels:
            parts[name] = Labels(labels)
        else:
            parts[name] = _categories(columns) if kind == CATEGORY else _box(columns, bounded, ())
    if len(parts) == 1:
        return parts[coordinates[0].name]
    if all(type(part) is spaces.Discrete for part in parts.values()):
        sizes, starts = zip(*((part.n, part.start) for part in parts.values()), strict=True)
        return spaces.MultiDiscrete(list(sizes), start=list(starts))
    return Record(parts)


def conform(batch: Batch, space: Space) -> Batch:
    """Give flat rows the shape of `space`: files keep a Discrete as `[N, 1]`, a matrix as a row."""
    match space, batch:
        case spaces.Dict(), dict() if set(batch) == set(space.keys()):
            return {key: conform(batch[key], part) for key, part in space.items()}
        case spaces.Tuple(), tuple() if len(batch) == len(space):
            return tuple(map(conform, batch, space, strict=True))
        case _, np.ndarray() if space.shape is not None:
            flat = batch.ndim <= 2 and math.prod(batch.shape[1:]) == math.prod(space.shape)
            return batch.reshape(len(batch), *space.shape) if flat else batch
    found = f"the keys {list(batch)}" if isinstance(batch, dict) else f"a {type(batch).__name__}"
    raise VamlError(f"Expected a batch for {space}, got {found}.")


def with_text(batch: Batch, space: Space) -> Batch:
    """A batch with each label's text in place of its index."""
    match space:
        case Labels():
            return np.array(space.values, object)[batch.astype(np.int64)]
        case Record():
            return np.stack(
                list(map(with_text, batch.T, space.parts.values(), strict=True)), 1, dtype=object
            )
        case spaces.Dict():
            return {key: with_text(batch[key], part) for key, part in space.items()}
    return batch


def is_whole(values: np.ndarray) -> bool:
    return values.dtype.kind != "f" or bool(
        ((values % 1 == 0) & (abs(values) < np.float64(2**63))).all()
    )


def _count_categories(column: np.ndarray, *others: np.ndarray) -> Any:
    """How many codes a column holds; infinite if it looks like amounts.

    Codes are whole. Either they are few, and recur or lie close together, or they do both and are
    numbered from about zero.
    """
    if not all(map(is_whole, (column[:100], column, *others))):
        return math.inf
    counts = np.unique(column, return_counts=True)[1]
    values = np.unique(np.concatenate([column, *others])).astype(np.float64)
    recur = (counts == 1).sum() <= len(column) / 5
    close = np.ptp(values) < 4 * len(values)
    numbered = 0 <= values[0] <= values[-1] / 10
    coded = (recur or close) if len(values) <= _FEW else (recur and close and numbered)
    return len(values) if coded else math.inf


def _categories(columns: Sequence[np.ndarray]) -> Space:
    values = np.unique(np.concatenate(columns))
    if not is_whole(values):
        return Categories(values.astype(str).astype(np.float64))  # 0.1, whatever its precision.
    values = values.astype(np.int64)
    consecutive = (np.diff(values) == 1).all()
    return spaces.Discrete(len(values), start=values[0]) if consecutive else Categories(values)


def _box(batches: Sequence[np.ndarray], bounded: bool, single: tuple[int, ...] = (1,)) -> Space:
    shape = batches[0].shape[1:] or single
    if not bounded:
        return spaces.Box(-np.inf, np.inf, shape, np.float32)
    low = np.min([batch.min(0) for batch in batches], 0)
    high = np.max([batch.max(0) for batch in batches], 0)
    return spaces.Box(np.float32(low).reshape(shape), np.float32(high).reshape(shape))

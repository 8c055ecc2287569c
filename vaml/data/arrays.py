"""Arrays with one row per step, alone or nested in dicts and tuples, and their checks."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from vaml.errors import VamlError

type Batch = Any  # An array [N, ...], or a dict or tuple of batches.

MAX_STEPS = 100_000_000
MAX_BYTES = 32 * 2**30
MAX_COLUMNS = 100_000


def map_arrays(function: Callable[..., Any], batch: Batch, *others: Batch) -> Batch:
    """Apply `function` to the corresponding arrays of equally nested batches."""
    if isinstance(batch, dict):
        return {key: map_arrays(function, batch[key], *(o[key] for o in others)) for key in batch}
    if isinstance(batch, tuple):
        return tuple(map_arrays(function, *parts) for parts in zip(batch, *others, strict=True))
    return None if batch is None else function(batch, *others)


def named_arrays(batch: Batch, name: str = "") -> Iterator[tuple[str, np.ndarray]]:
    """Each array of a batch with its path, such as `observations/goal`."""
    if isinstance(batch, dict | tuple):
        for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
            yield from named_arrays(part, f"{name}/{key}" if name else str(key))
    elif batch is not None:
        yield name, batch


def leaves(batch: Batch) -> list[Any]:
    return [array for _, array in named_arrays(batch)]


def following(batch: Batch) -> Batch:
    """The row after each row, and the first after the last."""
    return map_arrays(lambda array: np.roll(array, -1, 0), batch)


def take(batch: Batch, rows: np.ndarray | slice) -> Batch:
    return map_arrays(lambda array: array[rows], batch)


def concatenate(batches: list[Batch]) -> Batch:
    return map_arrays(lambda *arrays: np.concatenate(arrays), *batches)


def where(rows: np.ndarray, chosen: Batch, other: Batch) -> Batch:
    """The rows of `chosen` where `rows` [N] is true, and those of `other` elsewhere."""
    if rows.all():
        return chosen
    return map_arrays(
        lambda a, b: np.where(rows.reshape(-1, *[1] * (a.ndim - 1)), a, b), chosen, other
    )


def check_size(steps: int, size: int) -> None:
    """Refuse what a file declares, in steps and bytes, before allocating for it."""
    if steps > MAX_STEPS or size > MAX_BYTES:
        found = f"{steps:,} steps" if steps > MAX_STEPS else f"{size / 2**30:,.0f} GiB"
        raise VamlError(
            f"The data declares {found}; the limit is {MAX_STEPS:,} steps and "
            f"{MAX_BYTES // 2**30} GiB. Save a subset of the episodes."
        )


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise VamlError(
            f"The table has {columns:,} columns; the limit is {MAX_COLUMNS:,}. Save wide states "
            "as arrays, in an NPZ or HDF5 file."
        )


def check_rows(batches: Mapping[str, Batch], kinds: str = "biuf") -> None:
    """Every array holds numbers (or other `kinds`), in equally many rows, and at least one."""
    arrays = list(named_arrays(dict(batches)))
    for name, array in arrays:
        if array.ndim == 0 or array.dtype.kind not in kinds:
            raise VamlError(
                f"'{name}' must hold numbers, one row per step; "
                f"it has type {array.dtype} and shape {array.shape}."
            )
    first, rows = arrays[0][0], len(arrays[0][1])
    for name, array in arrays:
        if len(array) != rows:
            raise VamlError(
                f"'{name}' has {len(array)} rows and '{first}' has {rows}, so row "
                f"{min(rows, len(array))} is incomplete. Give each one row per step."
            )
    if rows == 0:
        raise VamlError("The data has no rows. Log at least one step.")


def check_finite(batches: Mapping[str, Batch]) -> None:
    for name, array in named_arrays(dict(batches)):
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            place = np.unravel_index(finite.argmin(), array.shape)
            raise VamlError(
                f"'{name}' is {array[place]} in row {place[0]} (counted from 0). "
                "Correct the value or remove its episode."
            )


def as_scalars(name: str, array: np.ndarray) -> np.ndarray:
    """`[N]` or `[N, 1]` as `[N]`."""
    if array.size != len(array):
        raise VamlError(f"'{name}' must hold one number per step, but has shape {array.shape}.")
    return array.reshape(-1)


def as_flags(name: str, array: np.ndarray) -> np.ndarray:
    """Zeros and ones as bool `[N]`."""
    array = as_scalars(name, array)
    if (wrong := (array != 0) & (array != 1)).any():
        row = wrong.argmax()
        raise VamlError(f"'{name}' is {array[row]} in row {row} (counted from 0); use 0 or 1.")
    return array.astype(bool)

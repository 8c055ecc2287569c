"""HDF5 files, read only within the file itself and the size limit."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vaml.data.arrays import check_size
from vaml.errors import VamlError, require


def hdf5_shapes(path: Path) -> dict[str, tuple[int, ...] | None]:
    """The shape under each path, such as `observations/goal`; None for a link or a record."""
    with require("h5py", "data").File(path, "r") as file:
        return {
            key: entry.shape if entry is not None and entry.dtype.kind in "biufS" else None
            for key, entry in _datasets(file)
        }


def check_hdf5(path: Path) -> None:
    """Check what the whole file declares, without reading it."""
    with require("h5py", "data").File(path, "r") as file:
        _check(dict(_datasets(file)))


def read_hdf5(path: Path, keys: Collection[str]) -> dict[str, np.ndarray]:
    h5py = require("h5py", "data")
    with h5py.File(path, "r") as file:
        entries = {key: _local(file, key) for key in keys}
        _check(entries)
        return {
            key: np.asarray(entry[()], "S" if h5py.check_string_dtype(entry.dtype) else None)
            for key, entry in entries.items()
        }


def _check(entries: dict[str, Any]) -> None:
    size = 0
    for key, entry in entries.items():
        if entry is None:
            raise VamlError(
                f"'{key}' is a link to data kept elsewhere, and links are not followed. "
                "Copy the data into the file."
            )
        size += entry.nbytes
        check_size(entry.shape[0] if entry.shape else 0, size)


def _datasets(group: Any, above: tuple[Any, ...] = (), prefix: str = "") -> Iterator[Any]:
    """Each dataset with its path. A link gives None."""
    h5py = require("h5py", "data")
    for key in group:
        entry = _local(group, key)
        if not isinstance(entry, h5py.Group):
            yield prefix + key, entry
        elif entry not in above:
            yield from _datasets(entry, (*above, entry), f"{prefix}{key}/")


def _local(group: Any, key: str) -> Any:
    """The entry under `key`, or None if it is kept elsewhere."""
    h5py = require("h5py", "data")
    if not isinstance(group.get(key, getlink=True), h5py.HardLink):
        return None
    entry = group[key]
    return (
        None if isinstance(entry, h5py.Dataset) and (entry.external or entry.is_virtual) else entry
    )

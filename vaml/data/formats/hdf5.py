"""HDF5 files, read only within the file itself and the size limit."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from vaml.data.arrays import Batch, check_size
from vaml.errors import VamlError, require


def hdf5_keys(path: Path) -> list[str]:
    with require("h5py", "data").File(path, "r") as file:
        return list(file)


def check_hdf5(path: Path, keys: Collection[str]) -> None:
    """Check what the named datasets and groups declare, without reading them."""
    with require("h5py", "data").File(path, "r") as file:
        size = 0
        for dataset in _datasets(file, keys):
            size += dataset.nbytes
            check_size(dataset.shape[0] if dataset.shape else 0, size)


def read_hdf5(path: Path, keys: Collection[str]) -> dict[str, Batch]:
    """The named datasets. A group becomes a dict of arrays."""
    h5py = require("h5py", "data")

    def read(entry: Any) -> Batch:
        if isinstance(entry, h5py.Group):
            return {key: read(part) for key, part in entry.items()}
        return np.asarray(entry[()])

    check_hdf5(path, keys)
    with h5py.File(path, "r") as file:
        return {key: read(file[key]) for key in keys}


def _datasets(group: Any, keys: Collection[str]) -> Iterator[Any]:
    h5py = require("h5py", "data")
    for key in keys:
        entry = group[key] if isinstance(group.get(key, getlink=True), h5py.HardLink) else None
        if isinstance(entry, h5py.Group):
            yield from _datasets(entry, list(entry))
        elif entry is None or entry.external or entry.is_virtual:
            raise VamlError(
                f"'{key}' is a link to data kept elsewhere, and links are not followed. "
                "Copy the data into the file."
            )
        else:
            yield entry

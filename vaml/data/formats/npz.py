"""NPZ files without pickle: anyone's arrays, and ours, which add a JSON record of the rest."""

import json
import math
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from vaml.data.arrays import Batch, check_size, map_arrays, named_arrays
from vaml.errors import VamlError
from vaml.folders import check_replaceable
from vaml.spaces import build_space, describe_space
from vaml.storage import write_atomically

FORMAT = 1
RECORD = "vaml_episodes"


def write_npz(path: str | Path, steps: dict[str, Batch], details: dict[str, Any]) -> None:
    """Store nested arrays, and beside them spaces, tuples of labels and plain values."""
    check_replaceable(Path(path), "episodes that vaml saved", lambda old: RECORD in npz_shapes(old))
    stored: dict[str, Any] = {}

    def store(name: str, array: np.ndarray) -> str:
        while name in stored:  # The keys "a/b" and "a" then "b" have the same path.
            name += "_"
        stored[name] = array
        return name

    keys = iter([store(name, array) for name, array in named_arrays(steps)])
    record = {"format": FORMAT, "steps": map_arrays(lambda _: next(keys), steps), **details}
    stored[RECORD] = np.array(json.dumps(record, default=_plain))
    with write_atomically(path) as file:
        np.savez(file, **stored)


def npz_shapes(path: Path) -> dict[str, tuple[int, ...] | None]:
    """The shape under each key; None for pickled objects and records."""
    with zipfile.ZipFile(path) as archive:
        keys = [name.removesuffix(".npy") for name in archive.namelist() if name.endswith(".npy")]
        headers = {key: _header(archive, key) for key in keys}
    return {key: None if dtype.kind in "OV" else shape for key, (shape, dtype) in headers.items()}


def read_npz(path: Path, keys: Collection[str]) -> dict[str, np.ndarray]:
    """The named arrays, once their headers have passed the size limit."""
    with zipfile.ZipFile(path) as archive:
        size = 0
        for key in keys:
            shape, dtype = _header(archive, key)
            if dtype.hasobject:
                raise VamlError(
                    f"'{key}' holds pickled objects from row 0 on, and opening those can run "
                    "code. Save it as one array of numbers, with episodes concatenated."
                )
            size += math.prod(shape) * dtype.itemsize
            check_size(shape[0] if shape else 0, size)
    with np.load(path, allow_pickle=False) as file:
        return {key: file[key] for key in keys}


def read_saved(path: Path) -> dict[str, Any]:
    """What `write_npz` stored, steps and details together."""
    stored = read_npz(path, npz_shapes(path))
    record = json.loads(stored[RECORD].item())
    if (version := record.pop("format")) > FORMAT:
        raise VamlError(
            f"It was saved in format {version}, and this vaml reads up to {FORMAT}. Upgrade vaml."
        )
    steps = map_arrays(stored.__getitem__, _with_tuples(record.pop("steps")))
    return steps | {
        name: build_space(value) if isinstance(value, dict) else _with_tuples(value)
        for name, value in record.items()
    }


def _header(archive: zipfile.ZipFile, key: str) -> tuple[tuple[int, ...], np.dtype]:
    with archive.open(f"{key}.npy") as file:
        if np.lib.format.read_magic(file) == (1, 0):
            shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        else:
            shape, _, dtype = np.lib.format.read_array_header_2_0(file)
    return shape, dtype


def _plain(value: Space | np.generic) -> Any:
    return describe_space(value) if isinstance(value, Space) else value.item()


def _with_tuples(value: Any) -> Any:
    """Undo JSON's turning of tuples into lists."""
    if isinstance(value, dict):
        return {key: _with_tuples(part) for key, part in value.items()}
    return tuple(map(_with_tuples, value)) if isinstance(value, list) else value

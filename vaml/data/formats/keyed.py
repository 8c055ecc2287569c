"""Arrays stored under keys, in NPZ, HDF5 or Arrow files, as tables."""

import re
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from vaml.data import arrays
from vaml.data.formats.parquet import as_array
from vaml.data.headers import Columns, every_place, find_columns
from vaml.data.tables import Table
from vaml.errors import VamlError, require

Shapes = Mapping[str, tuple[int, ...] | None]
"""The shape under each key, or None for what is not a plain array."""

Read = Callable[[Collection[str]], dict[str, np.ndarray]]
"""Loads some of the keys. The others are never touched."""


def read_keyed(shapes: Shapes, read: Read, columns: Columns) -> Table:
    if "num_episodes" in shapes and "rewards_0" in shapes:
        return _in_memory(_join_episodes(shapes, read), columns)
    # A file's single `step` or `episode` says when it was saved.
    header = [key for key in shapes if shapes[key] != () or key not in ("step", "episode")]
    places = find_columns(header, columns, "key")
    stored = read([header[place] for place in every_place(places)])
    if "indices" in shapes and "next_state" not in places and len(places["state"]) == 1:
        state = header[every_place({"state": places["state"]})[0]]
        splits = read(["indices"])["indices"].astype(np.int64)
        if {len(stored[state]) - len(splits) - 1} & {len(array) for array in stored.values()}:
            return _in_memory(_split_trajectories(stored, state, splits), columns)

    arrays.check_rows(stored, kinds="biufUSMm")
    rows = len(next(iter(stored.values())))
    stored |= read([key for key in header if shapes[key] == (rows,) and key not in stored])
    cells = {place: _cells(key, stored[key]) for place, key in enumerate(header) if key in stored}
    return Table(header, cells, places, pd.RangeIndex(rows), noun="key")


def read_trajectories(folder: Path, columns: Columns) -> Table:
    """The folder that imitation saves: Arrow streams with a row for each trajectory."""
    arrow, compute = require("pyarrow", "data"), require("pyarrow.compute", "data")
    files = sorted(folder.glob("data-*.arrow"))
    arrays.check_size(0, sum(file.stat().st_size for file in files))
    table = arrow.concat_tables(
        arrow.ipc.open_stream(file.read_bytes()).read_all() for file in files
    )
    if not {"obs", "acts", "terminal"} <= set(table.column_names):
        raise VamlError("This dataset does not hold imitation's trajectories. Save it as Parquet.")
    keys = [key for key in ("obs", "acts", "rews") if key in table.column_names]
    stored = {key: as_array(key, compute.list_flatten(table[key])) for key in keys}
    stored["terminal"] = as_array("terminal", table["terminal"])
    stored["indices"] = compute.list_value_length(table["acts"]).to_numpy().cumsum()[:-1]
    return _in_memory(stored, columns)


def _in_memory(stored: dict[str, np.ndarray], columns: Columns) -> Table:
    shapes = {key: array.shape for key, array in stored.items()}
    return read_keyed(shapes, lambda keys: {key: stored[key] for key in keys}, columns)


def _join_episodes(shapes: Shapes, read: Read) -> dict[str, np.ndarray]:
    """d3rlpy 2 keeps episode i under `rewards_i` and so on, and part j under `observations_i_j`."""
    pattern = re.compile(r"(observations|actions|rewards|terminated)_(\d+)(?:_(\d+))?")
    found = sorted(filter(None, map(pattern.fullmatch, shapes)), key=lambda match: int(match[2]))
    stored = read([match[0] for match in found])
    parts: dict[str, list[np.ndarray]] = {}
    for match in found:
        key = f"{match[1]}/{match[3]}" if match[3] else match[1]
        parts.setdefault(key, []).append(np.atleast_1d(stored[match[0]]))
    joined = {key: np.concatenate(episodes) for key, episodes in parts.items()}
    return joined | _per_step(joined, list(map(len, parts["rewards"])), ["terminated"])


def _split_trajectories(
    stored: dict[str, np.ndarray], state: str, splits: np.ndarray
) -> dict[str, np.ndarray]:
    """imitation keeps T + 1 observations for T steps, and splits the steps at `indices`."""
    episodes = len(splits) + 1
    lengths = np.diff(splits, prepend=0, append=len(stored[state]) - episodes)
    if lengths.min() < 1:
        raise VamlError("'indices' must rise, and stay below the number of steps. Save it again.")
    flags = [key for key, array in stored.items() if len(array) == episodes != lengths.sum()]
    steps = stored | _per_step(stored, lengths.tolist(), flags)
    rows = np.arange(lengths.sum()) + steps["episode"]
    return steps | {state: stored[state][rows], "next_observations": stored[state][rows + 1]}


def _per_step(
    stored: dict[str, np.ndarray], lengths: list[int], flags: list[str]
) -> dict[str, np.ndarray]:
    """An id for each step, and each episode's `flags` on its last step."""
    ids = np.repeat(np.arange(len(lengths)), lengths)
    last = np.diff(ids, append=-1) != 0
    return {"episode": ids} | {key: stored[key][ids] * last for key in flags}


def _cells(key: str, array: np.ndarray) -> pd.Series | np.ndarray:
    if array.dtype.kind in "biuf":
        return array.astype(array.dtype.newbyteorder("="), copy=False)
    if array.size != len(array):
        raise VamlError(f"'{key}' holds several texts per step. Give each a key of its own.")
    return pd.Series((np.char.decode(array) if array.dtype.kind == "S" else array).ravel())

"""Parquet files, and folders of them, as tables."""

import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from vaml.data import arrays
from vaml.data.headers import Columns, every_place, find_columns
from vaml.data.tables import Table
from vaml.errors import VamlError, require


def read_parquet(path: Path, columns: Columns) -> Table:
    types = require("pyarrow.types", "data")
    files = [str(file) for file in (_parts(path) if path.is_dir() else [path])]
    _check_size(files)
    dataset = require("pyarrow.dataset", "data").dataset(
        files, format="parquet", partitioning="hive", partition_base_dir=str(path)
    )
    header = dataset.schema.names
    arrays.check_width(len(header))
    places = find_columns(header, columns)
    wanted = every_place(places)
    if "step" not in places:  # Any other plain column could be a counter or a clock.
        kinds = enumerate(dataset.schema.types)
        plain = (i for i, kind in kinds if types.is_primitive(kind) or "string" in str(kind)[:12])
        wanted = sorted({*wanted, *plain})
    stored = dataset.to_table([header[place] for place in wanted])
    cells = {
        place: as_array(header[place], column) if is_list(column.type) else _series(column)
        for place, column in zip(wanted, stored.columns, strict=True)
    }
    return Table(header, cells, places, pd.RangeIndex(stored.num_rows))


def is_list(kind: Any) -> bool:
    types = require("pyarrow.types", "data")
    return types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind)


def as_array(name: str, column: Any) -> np.ndarray:
    """An Arrow column of numbers, or of equally long lists of them, as `[N, ...]`."""
    if not is_list(column.type):
        if (values := column.to_numpy(zero_copy_only=False)).dtype.kind not in "biuf":
            raise VamlError(f"'{name}' must hold numbers, not {column.type}.")
        return values
    compute = require("pyarrow.compute", "data")
    lengths = compute.list_value_length(column).fill_null(-1).to_numpy()
    logged = lengths >= 0
    width = lengths[logged][0] if logged.any() else 0
    if (wrong := logged & (lengths != width)).any():
        row = wrong.argmax()
        raise VamlError(f"'{name}' has {lengths[row]} numbers in row {row}; the first has {width}.")
    inner = as_array(name, compute.list_flatten(column))
    values = inner.reshape(logged.sum(), width, *inner.shape[1:])
    if logged.all():
        return values
    padded = np.full((len(lengths), *values.shape[1:]), np.nan)
    padded[logged] = values
    return padded


def _series(column: Any) -> pd.Series:
    series = column.to_pandas()
    return series.astype(object) if isinstance(series.dtype, pd.CategoricalDtype) else series


def _parts(folder: Path) -> list[Path]:
    """A folder's data files, with part-2 before part-10."""

    def key(file: Path) -> list[Any]:
        return [
            int(word) if i % 2 else word for i, word in enumerate(re.split(r"(\d+)", str(file)))
        ]

    files = [file for file in folder.rglob("*") if file.suffix.lower() in (".parquet", ".pq")]
    names = (file.relative_to(folder) for file in files if file.is_file())
    shown = [name for name in names if not any(part[0] in "._" for part in name.parts)]
    if not shown:
        raise VamlError("This folder holds no dataset or Parquet file. Name a data file instead.")
    return [folder / name for name in sorted(shown, key=key)]


def _check_size(files: list[str]) -> None:
    steps = size = 0
    for declared in map(require("pyarrow.parquet", "data").read_metadata, files):
        steps += declared.num_rows
        for group in map(declared.row_group, range(declared.num_row_groups)):
            values = sum(group.column(i).num_values for i in range(group.num_columns))
            size += max(8 * values, group.total_byte_size)
    arrays.check_size(steps, size)

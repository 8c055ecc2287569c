"""CSV and Parquet files as tables, whatever program saved them."""

import csv
import re
import warnings
from collections.abc import Iterable, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from vaml.data import arrays
from vaml.data.tables.cells import Table
from vaml.data.tables.headers import find_columns, normalise
from vaml.errors import VamlError, require

_DELIMITERS = ",;\t|"
_HEAD_LINES = 1000  # The header, the delimiter and the decimal mark are found within these.
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234 could be either.


def read_parquet(path: Path, columns: Mapping[str, Any]) -> Table:
    parquet = require("pyarrow.parquet", "data")
    dataset = parquet.ParquetDataset(path)
    places = find_columns(dataset.schema.names, columns)
    names = {place: dataset.schema.names[place] for group in places.values() for place in group}
    steps = values = 0
    for file in dataset.files:
        declared = parquet.read_metadata(file)
        steps += declared.num_rows
        for group in map(declared.row_group, range(declared.num_row_groups)):
            values += sum(group.column(i).num_values for i in range(group.num_columns))
    arrays.check_size(steps, 8 * values)
    # The pandas metadata would hide columns in the index, and names types to be looked up.
    frame = dataset.read(list(names.values())).replace_schema_metadata().to_pandas()
    return Table(frame.set_axis(list(names), axis=1), names, places, unit="row")


def read_csv(path: Path, columns: Mapping[str, Any]) -> Table:
    arrays.check_size(0, path.stat().st_size)
    try:
        with path.open(encoding="utf-8-sig") as file:
            head = list(islice(file, _HEAD_LINES))
            start, delimiter = _find_header(head, columns)
            header, *rows = csv.reader(head[start:], delimiter=delimiter, skipinitialspace=True)
            places = find_columns(header, columns)
            ours = {place for group in places.values() for place in group}
            cells = (cell for row in rows for place, cell in enumerate(row) if place in ours)
            decimal = _decimal_mark(cells, delimiter)
            single = [places.get(name, []) for name in ("episode", "state", "next_state", "action")]
            file.seek(0)
            for _ in range(start + 1):
                next(file)
            with warnings.catch_warnings():
                warnings.simplefilter("error", pd.errors.ParserWarning)
                warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `Table` checks cells.
                frame = pd.read_csv(
                    file,
                    sep=delimiter,
                    decimal=decimal,
                    names=range(len(header)),
                    index_col=False,
                    dtype={group[0]: object for group in single if len(group) == 1},  # Labels?
                    dtype_backend="numpy_nullable",
                    keep_default_na=False,
                    na_values=[""],
                    skip_blank_lines=False,
                    skipinitialspace=True,
                    nrows=arrays.MAX_STEPS + 1,
                )
    except UnicodeDecodeError as error:
        raise VamlError("This is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        raise VamlError(
            f"The rows below the header do not match its {len(header)} columns ({error}). "
            f"Name every column, and put quotes around cells that hold {delimiter!r}."
        ) from error
    arrays.check_size(len(frame), 0)
    frame.index += start + 2
    return Table(frame.dropna(how="all"), dict(enumerate(header)), places, "line", decimal)


def _find_header(lines: list[str], columns: Mapping[str, Any]) -> tuple[int, str]:
    """The first line that names most of our columns, and the delimiter with which it does."""
    if not "".join(lines).strip():
        raise VamlError("The file is empty. It needs a header and one row per step.")
    names = ("episode", "state", "action", "reward", "terminated", "truncated")
    known = {normalise(str(columns.get(name, name))) for name in names}

    def merit(choice: tuple[int, str]) -> tuple[int, int]:
        cells = lines[choice[0]].replace('"', "").split(choice[1])
        return len(known & set(map(normalise, cells))), len(cells)

    titles = range(min(len(lines), 50))
    return max(((line, delimiter) for line in titles for delimiter in _DELIMITERS), key=merit)


def _decimal_mark(cells: Iterable[str], delimiter: str) -> str:
    """The mark that the numbers among `cells` leave no doubt about, or else one that refuses them.

    A file with semicolons may come from a locale where 1.234 is above a thousand.
    """
    numbers = [match for cell in cells if (match := _FRACTION.fullmatch(cell.strip()))]
    marks = {match[1] for match in numbers if not _GROUPED.fullmatch(match[0])}
    doubtful = delimiter == ";" and not marks and {match[1] for match in numbers} == {"."}
    return "," if doubtful or (delimiter != "," and marks == {","}) else "."

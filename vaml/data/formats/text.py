"""CSV files as tables, whatever program saved them."""

import bz2
import gzip
import io
import lzma
import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from vaml.data import arrays
from vaml.data.formats.sheets import TITLE_ROWS, named, without_margins
from vaml.data.headers import VECTORS, Columns, count_known, every_place, find_columns
from vaml.data.tables import Table
from vaml.errors import VamlError

MAX_UNPACKED = 2 * 2**30
MAX_LINE = 2**24

_OPENERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SEPARATORS = ",;\t| "
_SAMPLE = 5000
_FRACTION = re.compile(r"[+-]?\d*([.,])\d+(e[+-]?\d+)?", re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 or 1.234 could be either.


def read_text(
    path: Path,
    columns: Columns,
    encoding: str = "utf-8",
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
) -> Table:
    try:
        io.TextIOWrapper(io.BytesIO(), encoding)
    except (LookupError, TypeError) as error:
        raise VamlError(f"There is no encoding {encoding!r}. Try cp1252 or utf-16.") from error
    _check_size(path)
    try:
        with _open(path) as raw, io.TextIOWrapper(raw, encoding) as file:
            return _read(file, columns, sep, decimal, thousands)
    except UnicodeError as error:
        raise VamlError(
            f"This is not {encoding.upper()} text. Name its encoding, as in encoding=cp1252 or "
            "encoding=utf-16, or save it as 'CSV UTF-8'."
        ) from error


def _read(
    file: IO[str], columns: Columns, sep: str | None, decimal: str | None, thousands: str | None
) -> Table:
    start, sep, header = _find_header(file, columns, sep)
    places = find_columns(header, columns)
    read = partial(_read_rows, file, start + 1, sep, len(header))
    with _explaining(start + 1, sep, len(header)):
        texts = partial(read, dtype=object, usecols=every_place(places), chunksize=_SAMPLE)
        decimal = decimal or ("." if sep == "," else _decimal_mark(texts(), sep))
        # Ids and labels keep their text, as in 007. A column with a fraction is neither.
        sample = next(iter(texts()), pd.DataFrame())
        named_things = {ours: places[ours] for ours in ("episode", *VECTORS) if ours in places}
        as_text = [i for i in every_place(named_things) if not _has_fraction(sample.get(i, ()))]
        as_text += every_place({"episode": places.get("episode", [])})
        frame = read(dtype=dict.fromkeys(as_text, object), decimal=decimal)
    frame.index = pd.Index(_line_numbers(frame, start + 2, sep))
    frame = without_margins(frame)
    return Table(
        header, dict(frame.items()), places, frame.index, "line", "column", decimal, thousands
    )


def _read_rows(file: IO[str], skip: int, sep: str, width: int, **options: Any) -> Any:
    file.seek(0)
    for _ in range(skip):
        file.readline()
    return pd.read_csv(
        file,
        sep=sep,
        names=range(width),
        index_col=False,
        keep_default_na=False,
        na_values=[""],
        skip_blank_lines=False,
        skipinitialspace=True,
        **options,
    )


@contextmanager
def _explaining(skipped: int, sep: str, width: int) -> Iterator[None]:
    """Turn the parser's complaints into ones that count lines from the top of the file."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", pd.errors.ParserWarning)
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)  # `Column` checks cells.
            yield
    except (pd.errors.ParserError, pd.errors.ParserWarning) as error:
        if unclosed := re.search(r"string starting at row (\d+)", str(error)):
            raise _stray_quote(skipped + int(unclosed[1]) + 1) from error
        line = skipped + int(found[1] if (found := re.search(r"line (\d+)", str(error))) else 1)
        raise VamlError(
            f"The rows below the header do not match its {width} columns, from line {line}. "
            f"Name every column, and put quotes around cells that hold {sep!r}."
        ) from error


@contextmanager
def _open(path: Path) -> Iterator[IO[bytes]]:
    if path.suffix.lower() != ".zip":
        with _OPENERS.get(path.suffix.lower(), open)(path, "rb") as file:
            yield file
        return
    with zipfile.ZipFile(path) as archive:
        names = [n for n in archive.namelist() if not n.endswith("/") and "__MACOSX" not in n]
        if len(names) != 1:
            raise VamlError(f"This archive holds {len(names)} files. Unpack the one to read.")
        with archive.open(names[0]) as file:
            yield file


def _check_size(path: Path) -> None:
    """Measure the text in passing, before any of it is kept."""
    arrays.check_size(0, stored := path.stat().st_size)
    size = lines = 0
    with _open(path) as file:
        while block := file.read(MAX_LINE):
            breaks = block.count(b"\n") or block.count(b"\r")
            size, lines = size + len(block), lines + breaks
            arrays.check_size(lines - 1, 0)
            if size > max(stored, MAX_UNPACKED):
                raise VamlError(
                    f"It unpacks to more than the limit of {MAX_UNPACKED // 2**30} GiB. Unpack it "
                    "first, or save it as Parquet."
                )
            if len(block) == MAX_LINE and not breaks:
                raise VamlError(
                    f"A line is longer than the limit of {MAX_LINE // 2**20} MiB. Give each step "
                    "a line of its own."
                )


def _find_header(file: IO[str], columns: Columns, sep: str | None) -> tuple[int, str, list[str]]:
    """The first line that names most of our columns, its separator, and its cells."""
    lines = [file.readline().lstrip("\ufeff").removeprefix("# ") for _ in range(TITLE_ROWS)]
    if not "".join(lines).strip():
        raise VamlError("The file is empty. It needs a header and one row per step.")
    if "\0" in lines[0]:  # UTF-16 without a byte-order mark passes for UTF-8.
        raise UnicodeError

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int]:
        cells = lines[choice[0]].replace('"', "").split(choice[1], arrays.MAX_COLUMNS)
        return count_known(cells, columns), choice[1] != " ", len(cells)

    filled = [number for number, line in enumerate(lines) if line.strip()]
    start, sep = max(((line, mark) for line in filled for mark in sep or _SEPARATORS), key=merit)
    arrays.check_width(width := lines[start].count(sep) + 1)
    with _explaining(start, sep, width):
        options: Any = {"header": None, "dtype": object, "na_filter": False}
        cells = pd.read_csv(io.StringIO(lines[start]), sep=sep, skipinitialspace=True, **options)
    return start, sep, named(cells.to_numpy()[0])


def _decimal_mark(chunks: Iterator[pd.DataFrame], sep: str) -> str:
    """The mark that the first telling numbers have, or else one that refuses the doubtful ones.

    A file with semicolons may come from a locale where 1.234 is above a thousand.
    """
    doubtful: set[str] = set()
    for chunk in chunks:
        cells = (str(cell).strip() for cell in pd.unique(chunk.to_numpy().ravel()))
        numbers = [match for cell in cells if (match := _FRACTION.fullmatch(cell))]
        if marks := [match[1] for match in numbers if not _GROUPED.fullmatch(match[0])]:
            return max(",.", key=marks.count)
        doubtful |= {match[1] for match in numbers}
    return "," if sep == ";" and doubtful == {"."} else "."


def _has_fraction(cells: Any) -> bool:
    return any(_FRACTION.fullmatch(str(cell).strip()) for cell in cells)


def _line_numbers(frame: pd.DataFrame, first: int, sep: str) -> np.ndarray:
    """The line on which each row starts. A quoted cell may span lines, but not swallow rows."""
    breaks, swallows = np.zeros(len(frame), np.int64), np.zeros(len(frame), bool)
    for _, column in frame.select_dtypes(exclude=["number", "bool"]).items():
        spanning = [cell for cell in column.unique() if isinstance(cell, str) and "\n" in cell]
        for row in np.flatnonzero(column.isin(spanning)) if spanning else ():
            cell = column.iloc[row]
            breaks[row] += cell.count("\n")
            swallows[row] |= cell.count(sep) >= cell.count("\n") * (frame.shape[1] - 1)
    lines = first + np.arange(len(frame)) + breaks.cumsum() - breaks
    if swallows.any():
        raise _stray_quote(int(lines[swallows.argmax()]))
    return lines


def _stray_quote(line: int) -> VamlError:
    return VamlError(
        f"A quote opens in line {line} and takes in the rows below. Remove it, or write that cell "
        'between quotes with its own quote doubled, as in """a".'
    )

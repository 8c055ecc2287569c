"""Excel workbooks as tables."""

import warnings
import zipfile
from collections.abc import Iterable
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from vaml.data.headers import Columns, count_known, find_columns
from vaml.data.tables import Table
from vaml.errors import VamlError, require

TITLE_ROWS = 50  # The header is among these.
MAX_UNPACKED, MAX_CELLS, MAX_ROWS = 2**30, 50_000_000, 2**20

_VALUE, _TOTAL = r"(?i)[-+.,e]*\d[-+.,e\d]*|true|false", r"(?i)(grand )?(totals?|sum):?"


def read_workbook(path: Path, columns: Columns, sheet: str | None = None, **marks: str) -> Table:
    with zipfile.ZipFile(path) as archive:
        _check_size(sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED)
    load = require("openpyxl", "data").load_workbook
    # openpyxl warns of each style and extension that it leaves out.
    with (
        warnings.catch_warnings(action="ignore"),
        closing(load(path, True, data_only=True)) as book,
    ):
        page, start, header = _find_header(book, columns, sheet)
        places = find_columns(header, columns)
        most = min(MAX_CELLS // len(header), MAX_ROWS)
        rows = list(islice(page.iter_rows(start + 2, None, 1, len(header), True), most + 1))
        _check_size(len(rows) > most)
    frame = pd.DataFrame(rows, range(start + 2, start + 2 + len(rows)), range(len(header)), object)
    frame = without_margins(frame).infer_objects()
    return Table(header, dict(frame.items()), places, frame.index, **marks)


def without_margins(frame: pd.DataFrame) -> pd.DataFrame:
    """Without blank rows, a row of units below the header, or a row of totals at the foot."""
    frame = frame.dropna(how="all")
    if len(frame) < 2:
        return frame
    first, second, last = (frame.iloc[row].dropna().astype(str).str.strip() for row in (0, 1, -1))
    units = not first.str.fullmatch(_VALUE).any() and second.str.fullmatch(_VALUE).sum() > 1
    totals = len(last) < frame.shape[1] and last[:1].str.fullmatch(_TOTAL).any()
    return frame.iloc[int(units) : len(frame) - int(totals)]


def named(cells: Iterable[Any]) -> list[str]:
    """A header's cells as names. A blank one is called by its place, as in `column 1`."""
    texts = ("" if cell is None else str(cell).strip() for cell in cells)
    return [text or f"column {place}" for place, text in enumerate(texts, start=1)]


def _find_header(book: Any, columns: Columns, sheet: str | None) -> tuple[Any, int, list[str]]:
    """The sheet and the row that name most of our columns, and that row's cells."""
    found = []
    for page in book.worksheets:
        if sheet is None or page.title == str(sheet):
            page.reset_dimensions()  # Some programs declare wrong ones.
            rows = [named(row) for row in page.iter_rows(1, TITLE_ROWS, values_only=True)] or [[]]
            merits = [(count_known(row, columns), len(row)) for row in rows]
            start = merits.index(max(merits))
            found.append((merits[start][0], (page, start, rows[start])))
    most = max((merit for merit, _ in found), default=0)
    best = [choice for merit, choice in found if merit == most]
    if len(best) != 1:
        raise VamlError(f"Choose one of its sheets with sheet=: {', '.join(book.sheetnames)}.")
    return best[0]


def _check_size(too_large: bool) -> None:
    if too_large:
        raise VamlError(
            f"The limit for a workbook is {MAX_CELLS:,} cells and {MAX_UNPACKED // 2**30} GiB "
            "unpacked. Save the sheet as CSV."
        )

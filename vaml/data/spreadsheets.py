"""CSV output that a spreadsheet opens without changing it."""

import csv
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vaml.storage import write_atomically

if TYPE_CHECKING:
    import pandas as pd

_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# Numbers, formulas and errors start with no letter; truth values and dates such as MARCH1 do.
_CONVERTED = re.compile(rf"[\W\d]|(true|false)\s*$|{_MONTH}\W*\d", re.IGNORECASE)


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write a table without its index. Text that would be converted gets a leading apostrophe."""
    protected = frame.map(_as_text).rename(columns=_as_text)
    text = protected.to_csv(index=False, quoting=csv.QUOTE_NONNUMERIC, lineterminator="\n")
    with write_atomically(path) as file:
        file.write(text.encode("ascii" if text.isascii() else "utf-8-sig"))  # Excel needs the mark.


def _as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _CONVERTED.match(cell) else cell

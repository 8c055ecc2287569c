"""Finding our columns in a table, and reading their cells as numbers, flags or labels."""

import re
import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vaml.errors import VamlError

_REQUIRED = ("episode", "state", "reward", "terminated", "truncated")
_ESSENTIAL = ("state", "reward")
_OPTIONAL = ("action", "next_state", "step")
_VECTORS = ("state", "action", "next_state")
_FLAGS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_NO_NUMBER = re.compile(r"|-|na|n/a|nan|none|null|<na>|#[a-z/0]+[!?]?|[+-]?inf(inity)?", re.I)
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")  # As a float it would lose digits.
# Real numbers that would pass for labels: a printed array, or another locale's 0,125.
_MISPRINTED = re.compile(r"(array\(|tensor\()?[\[(].*\d\.|-?\d+[.,]\d{3,}$", re.DOTALL)


def normalise(name: str) -> str:
    """Headers match whatever their case and spacing: `Next State` is `next_state`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_columns(header: list[str], columns: Mapping[str, Any]) -> dict[str, list[int]]:
    """The places in `header` of each of our columns that the table has."""
    names = [normalise(name) for name in header]
    places = {}
    for ours in _REQUIRED + _OPTIONAL:
        theirs = columns.get(ours, ours)
        if theirs is None and ours not in _ESSENTIAL:
            continue
        several = ours in _VECTORS and theirs is not None and not isinstance(theirs, str)
        wanted = [normalise(str(name)) for name in (theirs if several else [theirs])]
        if ours in _VECTORS and not several:
            wanted = _numbered(wanted[0], names) or wanted
        if repeated := [name for name in wanted if names.count(name) > 1]:
            raise VamlError(f"There are several columns named '{repeated[0]}'. Keep one.")
        if not (missing := [name for name in wanted if name not in names]):
            places[ours] = [names.index(name) for name in wanted]
        elif ours in _REQUIRED or ours in columns or len(wanted) > 1:
            remedy = f"Add it, or name yours with columns={{'{ours}': 'your_column'}}."
            if ours not in _ESSENTIAL:
                remedy += f" If the log has none, pass columns={{'{ours}': None}}."
            raise VamlError(
                f"There is no column '{missing[0]}', only: {', '.join(header)}. {remedy}"
            )
    return places


def _numbered(stem: str, names: list[str]) -> list[str]:
    """`stem_0, stem_1, ...`, or from 1, up to the highest number among `names`."""
    pattern = re.compile(rf"{re.escape(stem)}_?(\d+)")
    found = sorted((int(match[1]), name) for name in names if (match := pattern.fullmatch(name)))
    if found and stem in names:
        raise VamlError(f"There is both '{stem}' and '{found[0][1]}'. Keep or rename one of them.")
    for expected, (number, name) in enumerate(found, min(found[0][0], 1) if found else 0):
        if number > expected:
            raise VamlError(f"There is a column '{name}' but no '{stem}_{expected}'. Add it.")
    return [name for _, name in found]


@dataclass
class Table:
    """Cells by place. The frame's index holds the number by which the user knows each row."""

    frame: pd.DataFrame
    header: dict[int, str]
    places: dict[str, list[int]]
    unit: str  # What a row is called in this kind of file.
    decimal: str = "."

    def check(self, wrong: np.ndarray, place: int, remedy: str) -> None:
        """Refuse the first cell of a column where `wrong` [N] is true."""
        if wrong.any():
            cells = self.frame[place]
            row = int(wrong.argmax())
            found = "empty or NaN" if cells.isna().iloc[row] else f"'{cells.iloc[row]}'"
            raise VamlError(
                f"Column '{self.header[place]}' is {found} in {self.unit} {cells.index[row]}. "
                + remedy
            )

    def distinct(self, place: int) -> tuple[np.ndarray, np.ndarray]:
        """Each row's index `[N]` into a column's distinct texts. An empty cell reads ''."""
        codes, cells = pd.factorize(self.frame[place])
        texts = [unicodedata.normalize("NFC", " ".join(str(c).split())) for c in cells.tolist()]
        if (codes < 0).any():
            texts.append("")
        return codes, np.array(texts, object)

    def text(self, place: int, *, optional: bool = False) -> np.ndarray:
        codes, texts = self.distinct(place)
        self.check((texts == "")[codes] & (not optional), place, "Fill it in.")
        return texts[codes]

    def flags(self, place: int) -> np.ndarray:
        codes, texts = self.distinct(place)
        values = np.array([_FLAGS.get(text.lower(), self._number(text)) for text in texts])[codes]
        self.check((values != 0) & (values != 1), place, "Write true or false, or 1 or 0.")
        return values.astype(bool)

    def numbers(self, place: int, *, optional: bool = False) -> np.ndarray:
        """A column as `[N]`, or `[N, ...]` if its cells are lists. `optional` gaps become NaN."""
        cells = self.frame[place]
        empty = cells.isna().to_numpy()
        if cells.dtype.kind in "biu" and not empty.any():
            return cells.to_numpy(np.int64)
        if cells.dtype.kind in "biuf":
            values = cells.to_numpy(np.float64, na_value=np.nan)
        elif self._holds_lists(place):
            blank = np.full(len(cells[~empty].iloc[0]), np.nan)
            lists = [blank if cell is None else cell for cell in cells.tolist()]
            lengths = np.array(list(map(len, lists)))
            self.check(lengths != len(blank), place, f"The first has {len(blank)} numbers.")
            values = np.array(lists)
        else:
            codes, texts = self.distinct(place)
            values = np.array([self._number(text) for text in texts])[codes]
            empty = np.array([bool(_NO_NUMBER.fullmatch(text)) for text in texts])[codes]
        wrong = ~np.isfinite(values).reshape(len(values), -1).all(1) & ~(empty & optional)
        self.check(wrong, place, f"Write a finite, ungrouped number, such as 1234{self.decimal}5.")
        return values

    def holds_labels(self, place: int) -> bool:
        """Whether a column names things. A stray word among numbers is a fault, not a label."""
        if self.frame[place].dtype.kind in "biuf" or self._holds_lists(place):
            return False
        codes, texts = self.distinct(place)
        numeric = np.isfinite([self._number(text) for text in texts])
        words = not all(map(_NO_NUMBER.fullmatch, texts[~numeric]))
        fractions = any(self.decimal in text for text in texts[numeric])
        if not (any(map(_IDENTIFIER.fullmatch, texts)) or (words and not fractions)):
            return False
        misprinted = np.array([bool(_MISPRINTED.match(text)) for text in texts])
        remedy = f"Give each number a column of its own, written like 1234{self.decimal}5."
        self.check(misprinted[codes], place, remedy)
        return True

    def _holds_lists(self, place: int) -> bool:
        first = self.frame[place].first_valid_index()
        return first is not None and isinstance(self.frame[place][first], np.ndarray)

    def _number(self, text: str) -> float:
        """NaN unless `text` is a number with this table's decimal mark."""
        if "_" in text or (self.decimal == "," and "." in text):
            return np.nan
        try:
            return float(text.replace(self.decimal, "."))
        except ValueError:
            return np.nan

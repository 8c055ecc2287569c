"""Reading a table's cells as numbers, flags or labels."""

import re
import unicodedata
from dataclasses import dataclass

import numpy as np
import pandas as pd

from vaml.errors import VamlError

_FLAGS = {"true": 1, "t": 1, "yes": 1, "y": 1, "false": 0, "f": 0, "no": 0, "n": 0}
_NO_NUMBER = re.compile(r"|-|na|n/a|nan|none|null|<na>|#[a-z/0]+[!?]?|[+-]?inf(inity)?", re.I)
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")  # As a float it would lose digits.
# Real numbers that would pass for labels: a printed array, or another locale's 0,125.
_MISPRINTED = re.compile(r"(array\(|tensor\()?[\[(].*\d\.|-?\d+[.,]\d{3,}$", re.DOTALL)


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

"""Reading a column's cells as numbers, flags, labels or ids."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vaml.errors import VamlError

_TRUTH = {"true": 1.0, "false": 0.0}
_FLAGS = {"t": 1.0, "yes": 1.0, "y": 1.0, "f": 0.0, "no": 0.0, "n": 0.0}
_MISSING = re.compile(r"|-|na|n/a|nan|none|null|<na>|#n/a", re.IGNORECASE)
_IDENTIFIER = re.compile(r"0\d+|-?\d{16,}")  # As a float it would lose digits.
_WORD = re.compile(r"[^\W\d_].*")
_PRINTED_ARRAY = re.compile(r"(array\(|tensor\()?(\[|\((?=.*[, ])).*\d\..*", re.DOTALL)
# Numbers that would pass for labels: 1,234 or 0,75 or 2.5% or $3 or 12 kg or 1.5V.
_DRESSED = re.compile(r"[-−+$€£¥ ]*\d[\d.,'’ ]*[%$€£¥]?|[-−]?\d*[.,]\d+ ?\D{1,4}|[-−]?\d+ \D{1,4}")


class Distinct(NamedTuple):
    """A column as each row's index `codes [N]` into its distinct cells."""

    codes: np.ndarray
    texts: np.ndarray  # An empty cell reads ''.
    numbers: np.ndarray  # NaN for anything but a number.
    missing: np.ndarray  # Empty, or a word such as NA.


@dataclass(eq=False)
class Column:
    name: str
    cells: Any  # A Series, or an array `[N, ...]` of numbers.
    rows: pd.Index
    unit: str
    noun: str
    decimal: str
    thousands: str | None

    @property
    def numeric(self) -> bool:
        return self.cells.dtype.kind in "biuf"

    def refuse(self, wrong: np.ndarray, remedy: str) -> None:
        """Refuse the first cell where `wrong [N]` is true."""
        if not wrong.any():
            return
        row = int(wrong.argmax())
        cell = np.asarray(self.cells)[row]
        text = str(cell) if len(str(cell)) <= 60 else f"{str(cell)[:57]}..."
        if self.noun == "key":
            found = f"'{self.name}' is {text}"
        else:
            empty = np.ndim(cell) == 0 and pd.isna(cell)
            found = f"Column '{self.name}' is " + ("empty or NaN" if empty else f"'{text}'")
        raise VamlError(f"{found} in {self.unit} {self.rows[row]}. {remedy}")

    @cached_property
    def distinct(self) -> Distinct:
        codes, cells = pd.factorize(self._single(self.cells), use_na_sentinel=False)
        texts = [
            "" if empty else self._text(cell)
            for cell, empty in zip(cells.tolist(), pd.isna(cells), strict=True)
        ]
        numbers = np.array(list(map(self._number, texts)))
        missing = np.isnan(numbers)
        missing[missing] = _matches(_MISSING, np.array(texts, object)[missing])
        return Distinct(codes, np.array(texts, object), numbers, missing)

    def numbers(self, remedy: str = "") -> np.ndarray:
        """The column as `[N]`, or `[N, ...]` if its cells are arrays. A missing value is NaN."""
        if self.numeric:
            values = np.asarray(self.cells)
            wrong = np.isinf(values).reshape(len(values), -1).any(1)
        else:
            codes, _, numbers, missing = self.distinct
            values, wrong = numbers[codes], (~np.isfinite(numbers) & ~missing)[codes]
        self.refuse(wrong, self._number_advice(wrong) + remedy)
        return values

    def scalars(self) -> np.ndarray:
        return self._single(self.numbers()).astype(np.float64)

    def flags(self) -> np.ndarray:
        """1, 0, or NaN where missing, `[N]`."""
        if self.numeric:
            values = self._single(np.asarray(self.cells)).astype(np.float64)
            missing = np.isnan(values)
        else:
            codes, texts, numbers, missing = self.distinct
            spelled = map(_FLAGS.get, map(str.lower, texts), numbers, strict=True)
            values, missing = np.array(list(spelled))[codes], missing[codes]
        self.refuse((values != 0) & (values != 1) & ~missing, "Write true or false, or 1 or 0.")
        return values

    def ids(self) -> np.ndarray:
        """The rank `[N]` of each row's id among the ids. 1 and 1.0 are the same one."""
        if self.numeric:
            values = self._single(np.asarray(self.cells))
            self.refuse(np.isnan(values), "Fill it in.")
            return np.unique(values, return_inverse=True)[1]
        codes, texts, numbers, missing = self.distinct
        strays = ~np.isfinite(numbers)  # Among numbered episodes, a lone word is a bad cell.
        lone = strays & (np.bincount(codes) == 1) & (strays.mean() < 0.3)
        numbered = (missing | ~strays).all() and not missing.all()
        self.refuse(
            (missing if numbered else lone | (texts == ""))[codes], "Give its episode's id."
        )
        names = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", _plain(text)) for text in texts]
        keys = list(zip(numbers if numbered else map(len, names), names, strict=True))
        ranks = {key: rank for rank, key in enumerate(sorted(set(keys)))}
        return np.array([ranks[key] for key in keys])[codes]

    def holds_labels(self) -> bool:
        """Whether the cells name things. A stray word among numbers is a fault, not a label."""
        if self.numeric:  # Integers too long for a float are ids.
            values = np.asarray(self.cells)
            return values.ndim == 1 and values.dtype.kind in "iu" and bool(values.max() >= 10**15)
        codes, texts, numbers, missing = self.distinct
        counts, is_number = np.bincount(codes), ~np.isnan(numbers)
        if missing.all():
            return not set(map(str.lower, texts)) <= {"", "nan"}
        self.refuse(_matches(_PRINTED_ARRAY, texts)[codes], "Give each number a column of its own.")
        ids, words = _matches(_IDENTIFIER, texts), ~is_number & ~missing
        fractions = (numbers[np.isfinite(numbers)] % 1).any()
        if not words.any():
            return not fractions and counts[ids].sum() >= min(2, counts.sum() / 3)
        words[words] = ~_matches(_DRESSED, texts[words])
        share = counts[words | ids].sum() / counts[~missing].sum()
        if share >= 0.5:
            return not fractions or share > 0.5
        return share >= 0.3 and not fractions and bool(_matches(_WORD, texts[words]).all())

    def refuse_misspellings(self, remedy: str) -> None:
        """Labels that differ only in case, width or a full stop are probably one."""
        codes, texts, *_ = self.distinct
        usual: dict[str, str] = {}
        for code in np.argsort(-np.bincount(codes), kind="stable"):
            text = texts[code]
            key = _plain(text).rstrip(".").casefold()
            if len(key) > 1 and usual.setdefault(key, text) != text:
                self.refuse(codes == code, f"Other rows have '{usual[key]}'. {remedy}")

    def _single(self, values: Any) -> Any:
        if values.size != len(values):
            raise VamlError(f"'{self.name}' must hold one value per step, not {values.shape[1:]}.")
        return values.reshape(-1) if isinstance(values, np.ndarray) else values

    def _text(self, cell: Any) -> str:
        if isinstance(cell, float):
            return repr(cell).removesuffix(".0").replace(".", self.decimal)
        return unicodedata.normalize("NFC", " ".join(str(cell).replace("\0", "").split()))

    def _number(self, text: str) -> float:
        """NaN unless `text` is a number with this table's decimal mark, or a truth value."""
        text = _plain(text)
        if self.thousands:
            text = re.sub(rf"(?<=\d){re.escape(self.thousands)}(?=\d{{3}}(?!\d))", "", text)
        if text.endswith((")", "-")):  # An accountant's (2.5) or 2.5-.
            text = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)
        if "_" in text or (self.decimal != "." and "." in text):
            return np.nan
        try:
            return float(text.replace(self.decimal, ".").replace("−", "-"))
        except ValueError:
            return _TRUTH.get(text.lower(), np.nan)

    def _number_advice(self, wrong: np.ndarray) -> str:
        advice = f"Write a finite number such as 1234{self.decimal}5."
        cell = self._text(np.asarray(self.cells)[wrong.argmax()]) if wrong.any() else ""
        for mark in sorted(set(re.findall(r"\d([.,' ])\d", cell)) - {self.decimal}):
            meanings = ["thousands", "decimal"] if mark in ".," else ["thousands"]
            advice += (
                f" Or say what {mark!r} is, with {' or '.join(f'{m}={mark!r}' for m in meanings)}."
            )
        return advice


def _plain(text: str) -> str:
    return text if text.isascii() else unicodedata.normalize("NFKC", text)


def _matches(pattern: re.Pattern[str], texts: np.ndarray) -> np.ndarray:
    return np.array([pattern.fullmatch(text) is not None for text in texts], bool)

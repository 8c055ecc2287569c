"""Counters and clocks: the columns that tell in what order steps happened, and which are absent."""

import re
import warnings

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from vaml.data.headers import normalise
from vaml.data.layout import is_whole
from vaml.data.tables.cells import Column
from vaml.errors import VamlError

_CLOCK_NAME = re.compile(
    r"((episode|ep|env|global|sim)_?)?(time_?steps?|steps?|time_?stamp|date_?time|time|date|ts|tick"
    r"|frame|seq(uence)?)(_?(id|idx|index|no|num|number|count|s|sec|ms|ns|utc))?"
)
_MOMENT = re.compile(r"\d{1,4}([-/.])\d\d?\1\d{1,4}([ T]\d.*)?|\d+:\d\d:\d\d.*")


def read_clock(column: Column, time_format: str | None = None) -> np.ndarray:
    """A counter's numbers, or a clock's seconds since its earliest time, `[N]`."""
    readings = _readings(column, time_format)
    if not np.array_equal(readings[0], readings[-1]):
        column.refuse(
            readings[0] != readings[-1],
            "The day or the month could come first. Give the format, as in "
            f"types={{'{column.name}': '%d/%m/%Y %H:%M'}}.",
        )
    return readings[0]


def gaps_in(column: Column, strides: np.ndarray, origin: float) -> np.ndarray:
    """Which `strides` between successive steps skip some. Irregular times show no gaps."""
    if not len(strides):
        return strides > 0
    counts = "step" in normalise(column.name) and origin <= 1 and strides.min() == 1
    usual = 1 if counts and is_whole(strides) else np.quantile(strides, 0.5, method="lower")
    return (strides > 1.5 * usual) & (counts or _is_regular(strides)) & (usual > 0)


def own_clock(
    columns: list[Column], order: np.ndarray, goes_on: np.ndarray, stops: np.ndarray
) -> tuple[Column, np.ndarray] | None:
    """A counter or clock among `columns`, with its readings in `order`, which it must bear out.

    `goes_on` marks the rows whose id comes up again, and `stops` those with an end flag.
    """
    ids = np.cumsum(~np.roll(goes_on, 1))
    first_rows = order[ids == ids[0]]
    flags_agree = stops.any() and not (stops & goes_on).any()
    # In a log that runs newest first, a flag is on the first row and ends nothing.
    first_only = not (stops & np.roll(goes_on, 1)).any()
    within = goes_on if first_only else goes_on & ~stops
    found = []
    for column in sorted(columns, key=lambda column: (not column.numeric, column.name)):
        named = column.name == "t" or _CLOCK_NAME.fullmatch(normalise(column.name))
        is_clock = bool(named) or _holds_times(column)
        if not (is_clock or _counts(column, first_rows)):
            continue
        try:
            readings = [values[order] for values in _readings(column)]
        except VamlError:
            continue
        values = min(readings, key=lambda values: (_strides(values)[within] < 0).sum())
        strides = _strides(values)
        if (back := (strides < 0) & within).any():
            ordered = _strides(values[np.lexsort((values, ids))])[goes_on]
            if is_clock:  # Unless it is a duration, say, in a log whose flags are in their places.
                convincing = _is_regular(ordered) or back.sum() <= goes_on.sum() / 4
                contradicts = convincing or not flags_agree
            else:  # Unless it counts down to those flags.
                counts = (ordered == 1).all() and (goes_on & np.roll(goes_on, 1)).any()
                contradicts = counts and not (flags_agree and back[goes_on].all())
            column.refuse(
                np.isin(np.arange(len(order)), order[np.roll(back, 1) & contradicts]),
                "That is earlier than the episode's row above, so the rows are out of order. Sort "
                f"by it with columns={{'step': '{column.name}'}}, or keep the file's order with "
                "columns={'step': None}.",
            )
        if (
            is_clock
            and (strides[goes_on & ~stops] > 0).all()
            and np.array_equal(readings[0], readings[-1])
        ):
            found.append((column, values))
    return found[0] if found else None


def _readings(column: Column, time_format: str | None = None) -> list[np.ndarray]:
    """Every way to read the whole column. Dates such as 01/02/2026 have two."""
    if column.cells.dtype.kind in "Mm":
        options = [column.cells]
    elif time_format is None and (column.numeric or np.isfinite(column.distinct.numbers).any()):
        column.refuse(np.isnan(values := column.scalars()), "Fill it in.")
        return [values]
    else:
        codes, texts, *_ = column.distinct
        formats = [time_format] if time_format else _formats(texts.max())
        options = [_times(pd.Series(texts), form).take(codes) for form in formats]
    if not (whole := [times for times in options if times.notna().all()]):
        column.refuse(
            min((times.isna().to_numpy() for times in options), key=np.sum),
            "Write a number or a time such as 2026-03-01 14:30, or give the format, as in "
            f"types={{'{column.name}': '%d/%m/%Y %H:%M'}}.",
        )
    return [(times - times.min()).dt.total_seconds().to_numpy() for times in whole]


def _formats(example: str) -> list[str | None]:
    """The formats that a date could have, or None for a time without a date."""
    if re.match(r"\d{4}-", example):
        return ["ISO8601"]
    example = re.sub(r"\d\d?(:[\d:]+ ?)[AP]M", r"10\1AM", example)  # pandas cannot guess from PM.
    dotted = re.match(r"\d\d?\.", example)  # Where dates have dots, the day comes first.
    choices = [False] if example[:4].isdigit() else [True] if dotted else [False, True]
    with warnings.catch_warnings(action="ignore"):  # pandas warns when only one order fits.
        return list(dict.fromkeys(guess_datetime_format(example, first) for first in choices))


def _times(texts: pd.Series, time_format: str | None) -> pd.Series:
    if time_format is None:
        return pd.to_timedelta(
            texts.replace(r"^(\d+:\d\d)$", r"\1:00", regex=True), errors="coerce"
        )
    return pd.to_datetime(texts, format=time_format, utc=True, errors="coerce")


def _counts(column: Column, rows: np.ndarray) -> bool:
    """Whether some rows hold consecutive numbers, in any order."""
    if not column.numeric:
        return False
    return bool((np.diff(np.sort(np.asarray(column.cells)[rows].astype(np.float64))) == 1).all())


def _holds_times(column: Column) -> bool:
    first = column.cells.iloc[0] if isinstance(column.cells, pd.Series) else None
    return column.cells.dtype.kind == "M" or bool(_MOMENT.fullmatch(str(first).strip()))


def _strides(values: np.ndarray) -> np.ndarray:
    return np.diff(values, append=values[-1])


def _is_regular(strides: np.ndarray) -> bool:
    usual = np.quantile(strides, 0.5, method="lower")
    return bool(usual > 0 and np.mean(abs(strides - usual) <= usual / 5) >= 0.5)

"""A state or an action, read from its columns."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import Space, spaces

from vaml.data.headers import normalise
from vaml.data.layout import (
    CATEGORY,
    NUMBER,
    Coordinate,
    conform,
    infer_space,
    is_whole,
    space_of_columns,
)
from vaml.data.tables.cells import Column
from vaml.errors import VamlError
from vaml.spaces import Record


class Types:
    """The types that the user declared, by column. Remembers which of them were asked for."""

    def __init__(self, declared: Any) -> None:
        if not isinstance(declared, Mapping):
            raise VamlError(f"types maps columns to types, as in {{x: number}}; got {declared!r}.")
        self._declared = {normalise(name): str(kind) for name, kind in declared.items()}
        self._unused = set(self._declared)

    def of_values(self, *names: str) -> str | None:
        """The type declared under the first of these names that has one."""
        if (kind := self._first(names)) not in (NUMBER, CATEGORY, None):
            raise VamlError(f"The type of '{names[0]}' is {NUMBER} or {CATEGORY}, not '{kind}'.")
        return kind

    def of_times(self, name: str) -> str | None:
        if (form := self._first((name, "step"))) and "%" not in form:
            raise VamlError(f"The type of '{name}' is a format such as %d/%m/%Y, not '{form}'.")
        return form

    def check_all_used(self) -> None:
        if self._unused:
            raise VamlError(
                f"types names '{min(self._unused)}', which is not a column of the state, the "
                "action or the step. Correct the name, or add that column with columns=."
            )

    def _first(self, names: tuple[str, ...]) -> str | None:
        keys = list(map(normalise, names))
        self._unused.difference_update(keys)
        return next((self._declared[key] for key in keys if key in self._declared), None)


class Variable:
    """Values `now [N, ...]`, and any logged successors `then`. A missing value is NaN."""

    def __init__(self, ours: str, types: Types, columns: list[Column], later: Any = ()) -> None:
        if later and len(later) != len(columns):
            raise VamlError(
                f"{ours} has {len(columns)} columns and next_{ours} has {len(later)}. "
                "Make them match."
            )
        self.columns = columns
        self.coordinates: list[Coordinate] = []
        parts = [self._read(ours, types, *pair) for pair in zip_longest(columns, later)]
        self.now = _joined([now for now, _ in parts])
        self.then = _joined([then for _, then in parts]) if later else None
        if self.then is not None and self.then.shape != self.now.shape:
            raise VamlError(
                f"'{columns[0].name}' has shape {self.now.shape} and '{later[0].name}' "
                f"{self.then.shape}. Log both the same way."
            )

    def space(self, *batches: np.ndarray, bounded: bool) -> Space:
        if self.now.ndim > 2:
            return infer_space(*batches, bounded=bounded)
        return space_of_columns(batches, self.coordinates, bounded)

    def refuse_gaps(self, rows: np.ndarray, remedy: str) -> None:
        """Refuse the first missing value in some `rows [N]`."""
        for column in self.columns:
            if column.numeric:
                gaps = has_gaps(np.asarray(column.cells))
            else:
                codes, texts, _, missing = column.distinct
                gaps = (texts == "" if column.holds_labels() else missing)[codes]
            column.refuse(gaps & rows, remedy)

    def _read(self, ours: str, types: Types, column: Column, later: Column | None) -> list[Any]:
        """One column and its successor, which share their labels."""
        kind = types.of_values(column.name, ours)
        pair = [column, later] if later else [column]
        declare = f"pass types={{'{column.name}': '{CATEGORY}'}}."
        if kind != NUMBER and (column.holds_labels() or (kind and not all(map(_numeric, pair)))):
            if kind is None:
                column.refuse_misspellings(f"Spell them alike or, if they differ, {declare}")
            distinct = [part.distinct for part in pair]
            labels = pd.Index(sorted({text for d in distinct for text in d.texts if text}))
            indices = [labels.get_indexer(pd.Index(d.texts))[d.codes] for d in distinct]
            values = [np.where(index < 0, np.nan, index) for index in indices]
            self.coordinates.append(Coordinate(column.name, CATEGORY, tuple(labels)))
        else:
            remedy = "" if kind else f" If these are labels, {declare}"
            values = [part.numbers(remedy) for part in pair]
            width = values[0][0].size
            names = [column.name] if width == 1 else [f"{column.name}_{i}" for i in range(width)]
            if values[0].ndim <= 2 or len(self.columns) > 1:
                self.coordinates += [Coordinate(n, types.of_values(n) or kind) for n in names]
            elif kind == CATEGORY:
                raise VamlError(f"'{column.name}' is read as numbers. Flatten it for categories.")
        return values if later else [*values, None]


def as_elements(values: np.ndarray, space: Any) -> np.ndarray:
    """Rows `[N, ...]` in the shape of the space found for them, and as integers if it counts."""
    if isinstance(space, spaces.Box):
        keeps_type = values.dtype.kind == "f" or (values[0].size > 1 and values.itemsize < 8)
        return values if keeps_type and not isinstance(space, Record) else values.astype(np.float64)
    return conform(values.astype(np.int64) if is_whole(values) else values, space)


def has_gaps(values: np.ndarray) -> np.ndarray:
    """Whether each row has a missing value, `[N]`."""
    if values.dtype.kind != "f" or not np.isnan(values.min(initial=0)):
        return np.zeros(len(values), bool)
    return np.isnan(values).reshape(len(values), -1).any(1)


def _numeric(column: Column) -> bool:
    return column.numeric or bool(
        (np.isfinite(column.distinct.numbers) | column.distinct.missing).all()
    )


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if len(parts) == 1 and parts[0].ndim > 1:
        return parts[0]
    return np.hstack([part.reshape(len(part), -1) for part in parts])

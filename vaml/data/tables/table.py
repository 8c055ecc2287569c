"""What every format is read into: named columns, with one row per step."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from vaml.data.arrays import map_arrays
from vaml.data.headers import Places, every_place
from vaml.data.tables.cells import Column
from vaml.errors import VamlError


class Table:
    """`ours` holds the columns found for each of our names, and `others` the rest of `cells`.

    `rows` numbers the rows as the user knows them. `unit` and `noun` are this kind of file's
    words for a row and a column.
    """

    def __init__(
        self,
        header: list[str],
        cells: Mapping[Any, Any],
        places: Mapping[str, Places],
        rows: pd.Index,
        unit: str = "row",
        noun: str = "column",
        decimal: str = ".",
        thousands: str | None = None,
    ) -> None:
        if not len(rows):
            raise VamlError("The table has no rows. Log at least one step.")
        self.header, self.rows, self.unit, self.noun = header, rows, unit, noun
        columns = {
            place: Column(header[place], column, rows, unit, noun, decimal, thousands)
            for place, column in cells.items()
        }
        self.ours = map_arrays(lambda group: [columns[place] for place in group], dict(places))
        self.others = [columns[place] for place in columns.keys() - every_place(places)]

    def __len__(self) -> int:
        return len(self.rows)

    def column(self, ours: str) -> Column | None:
        return self.ours[ours][0] if ours in self.ours else None

    def first(self, rows: Any) -> str:
        """Where the earliest of some rows is, in words."""
        return f"{self.unit} {self.rows[rows.min()]}"

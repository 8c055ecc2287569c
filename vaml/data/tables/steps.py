"""Which of a table's rows are steps, and how each of them ends."""

import warnings
from typing import Any, NamedTuple

import numpy as np

from vaml.data import arrays
from vaml.data.headers import Columns, missing, normalise, usual_names
from vaml.data.tables.grouping import Grouping, group_rows, marks_starts
from vaml.data.tables.table import Table
from vaml.data.tables.variables import has_gaps

_MOST_MISSING = 0.1  # A larger share of incomplete steps would change what the log says.


class Steps(NamedTuple):
    """The rows that are steps, in order, and how each one ends."""

    rows: np.ndarray
    successors: np.ndarray  # The row that holds each step's next state, or -1.
    terminated: np.ndarray
    truncated: np.ndarray
    adjacent: np.ndarray  # Whether the next step has the same id, and no row lies between.


def find_steps(
    table: Table, columns: Columns, state: Any, action: Any, rewards: np.ndarray, form: str | None
) -> Steps:
    terminated, truncated = _flags(table, "terminated"), _flags(table, "truncated")
    flagged = (terminated == 1) | (truncated == 1)
    no_state, no_action = _incomplete(state, len(table)), _incomplete(action, len(table))
    idle = no_action & (np.nan_to_num(rewards) == 0) if action else np.isnan(rewards)
    trust = "step" in columns and columns["step"] is None
    grouping = group_rows(table, flagged | idle, form, trust)
    closing = _closing_rows(table, grouping, idle, flagged)
    _check_end_columns(table, columns, bool(closing.any()))

    incomplete = (no_state | no_action) & ~closing
    _check_incomplete(table, [state, action], incomplete, terminated == 1)
    is_step = ~incomplete & ~closing
    for ours, values in [("reward", rewards), ("terminated", terminated), ("truncated", truncated)]:
        if column := table.column(ours):
            column.refuse(np.isnan(values) & is_step, "Fill it in.")

    order, goes_on, gaps, canonical = grouping
    after = np.roll(order, -1)
    closes = goes_on & closing[after]  # A closing row's flags belong to the step before it.
    terminated, truncated = (
        (flags[order] == 1) | (closes & (flags[after] == 1)) for flags in (terminated, truncated)
    )
    if (done := table.column("terminated")) and normalise(done.name) in ("done", "dones"):
        terminated &= ~truncated
    last = ~goes_on | closes | terminated | truncated
    if columns.get("terminated") is True:
        terminated = last & ~truncated & ~gaps
    successors = np.where((closes | ~last) & ~no_state[after], after, -1)
    truncated |= (last | incomplete[after]) & ~terminated

    places = np.flatnonzero(is_step[order])
    if not canonical:  # Episodes keep the order in which the file begins them.
        starts = np.roll((terminated | truncated)[places], 1)
        first_rows = order[places][starts][starts.cumsum() - 1]
        places = places[np.argsort(first_rows, kind="stable")]
    adjacent = goes_on[places] & (np.roll(places, -1) == places + 1)
    return Steps(order[places], successors[places], terminated[places], truncated[places], adjacent)


def _flags(table: Table, ours: str) -> np.ndarray:
    column = table.column(ours)
    return column.flags() if column else np.zeros(len(table))


def _incomplete(variables: Any, rows: int) -> np.ndarray:
    gaps = [has_gaps(part.now) for part in arrays.leaves(variables)]
    return np.any([np.zeros(rows, bool), *gaps], axis=0)


def _closing_rows(
    table: Table, grouping: Grouping, idle: np.ndarray, flagged: np.ndarray
) -> np.ndarray:
    """The rows `[N]` that only give an episode's last state. `idle` rows neither act nor pay."""
    order, goes_on = grouping.order, grouping.goes_on
    idle, flagged = idle[order], flagged[order]
    last = ~goes_on | flagged | np.roll(flagged, 1) | ("episode" not in table.ours)
    closing = idle & last & np.roll(goes_on & ~idle, 1)
    if "action" not in table.ours and not (flagged.sum() > 1 and closing[flagged].all()):
        closing &= ~flagged | np.roll(flagged, 1)  # This could be a last step that lost its reward.
    return np.isin(np.arange(len(order)), order[closing])


def _check_end_columns(table: Table, columns: Columns, has_closing_rows: bool) -> None:
    if "terminated" not in table.ours and "terminated" not in columns:
        # These layouts have no place for the flag, and a log without rewards has little use for it.
        excused = has_closing_rows or marks_starts(table.column("episode"))
        if not (excused or "reward" not in table.ours) or any(
            "done" in normalise(name) for name in table.header
        ):
            name = usual_names("terminated", table.noun)[0]
            raise missing("terminated", name, table.header, table.noun)
        warnings.warn(
            "The log does not say whether episodes terminated, so all count as cut short. If "
            "nothing follows their ends, pass columns={'terminated': True}.",
            stacklevel=2,
        )
    shows_resets = table.ours.keys() & {"episode", "step", "truncated", "next_state"}
    if not (shows_resets or has_closing_rows or "truncated" in columns):
        if table.noun == "column":
            raise missing("truncated", "truncated", table.header, table.noun)
        warnings.warn(
            "The data has neither 'timeouts' nor 'next_observations', so a reset at a time limit "
            "would be read as an ordinary step. Add one of them, or pass "
            "columns={'truncated': None} if no episode was cut short.",
            stacklevel=2,
        )


def _check_incomplete(
    table: Table, variables: list[Any], incomplete: np.ndarray, terminated: np.ndarray
) -> None:
    for what, among in [("steps", np.ones_like(terminated)), ("terminal steps", terminated)]:
        if (count := (incomplete & among).sum()) > _MOST_MISSING * among.sum():
            remedy = (
                f"Values are missing in {count:,} of the {among.sum():,} {what}, too many to leave "
                "out. Fill them in, or choose other columns with columns=."
            )
            for part in arrays.leaves(tuple(variables)):
                part.refuse_gaps(incomplete & among, remedy)
    if incomplete.any():
        warnings.warn(
            f"Steps with missing values: {incomplete.sum():,} in all, the first in "
            f"{table.first(np.flatnonzero(incomplete))}. They are left out, and episodes are cut "
            "there.",
            stacklevel=2,
        )

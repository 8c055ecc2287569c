"""Which of a table's rows form an episode, and in what order."""

import numpy as np
import pandas as pd

from vaml.data.tables.cells import Table


def group_episodes(table: Table, flagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The order `[N]` that makes episodes contiguous, and which rows then end one."""
    if "episode" not in table.places:
        return np.arange(len(flagged)), np.append(flagged[:-1], True)
    (place,) = table.places["episode"]
    if not table.holds_labels(place):
        table.numbers(place)  # Refuses a NaN among numbered episodes.
    ids = pd.factorize(table.text(place))[0]
    order = np.argsort(ids, kind="stable")
    goes_on = np.append(np.diff(ids[order]) == 0, False)  # Whether the id comes up again.
    if "step" in table.places:
        order, goes_on = _follow_steps(table, ids, order, goes_on)
    elif "next_state" not in table.places:
        _refuse_resumed_blocks(table, order, goes_on & ~flagged[order])
    if flagged.all():
        cause = "Every row has an end flag, yet this id has several rows. Flag only last steps"
        _refuse(table, "episode", order[np.roll(goes_on, 1)], cause)

    ends = ~goes_on | flagged[order]
    starts = np.roll(ends, 1)
    first_rows = order[starts][starts.cumsum() - 1]
    as_logged = np.argsort(first_rows, kind="stable")
    return order[as_logged], ends[as_logged]


def _follow_steps(
    table: Table, ids: np.ndarray, order: np.ndarray, goes_on: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort each id's rows by step; if ids are reused, end an episode where its count restarts."""
    steps = table.numbers(*table.places["step"])
    by_step = np.lexsort((steps, ids))
    if np.diff(steps[by_step])[goes_on[:-1]].all():
        return by_step, goes_on
    steps = steps[order]
    restarts = np.roll(goes_on, 1) & (steps <= np.roll(steps, 1))
    _refuse(table, "step", order[restarts & (steps > steps.min())], "Remove repeated rows")
    return order, goes_on & ~np.roll(restarts, -1)


def _refuse_resumed_blocks(table: Table, order: np.ndarray, unfinished: np.ndarray) -> None:
    """Interleaved logs change id after single rows. Whole blocks could be separate episodes."""
    adjacent = np.append(np.diff(order) == 1, False)
    interrupted = unfinished & ~adjacent
    if np.roll(unfinished & adjacent, 1)[interrupted].all():
        cause = (
            "That episode stopped earlier without an end flag, so this could continue it or "
            "start another. Add a 'step' column"
        )
        _refuse(table, "episode", order[np.roll(interrupted, 1)], cause)


def _refuse(table: Table, name: str, rows: np.ndarray, cause: str) -> None:
    wrong = np.isin(np.arange(len(table.frame)), rows)
    table.check(wrong, table.places[name][0], f"{cause}, or give each episode an id of its own.")

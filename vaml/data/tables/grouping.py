"""Which of a table's rows form an episode, and in what order."""

import warnings
from typing import NamedTuple

import numpy as np

from vaml.data.headers import STARTS, normalise
from vaml.data.tables.cells import Column
from vaml.data.tables.clocks import gaps_in, own_clock, read_clock
from vaml.data.tables.table import Table


class Grouping(NamedTuple):
    order: np.ndarray  # The table's rows, with each id's together and in the order they happened.
    goes_on: np.ndarray  # In that order, whether the next row is this id's next step.
    gaps: np.ndarray  # And whether it is a later one, with steps missing in between.
    canonical: bool  # Whether `order` is the same however the file's rows were arranged.


def group_rows(table: Table, stops: np.ndarray, time_format: str | None, trust: bool) -> Grouping:
    """`stops [N]` marks rows that may end an episode. With `trust`, the file's order is right."""
    episode, step = table.column("episode"), table.column("step")
    ids = _ids(episode) if episode else np.zeros(len(table), np.int64)
    order = np.argsort(ids, kind="stable")
    goes_on = np.append(np.diff(ids[order]) == 0, False)
    canonical, clock = False, None
    if step:
        readings = read_clock(step, time_format)
        by_step = np.lexsort((readings, ids))
        back = (np.diff(readings[order]) < 0) & goes_on[:-1]
        restarts = (
            back.any() and stops[order][:-1][back].all() and np.bincount(ids, stops).max() > 1
        )
        if canonical := bool(np.diff(readings[by_step])[goes_on[:-1]].all() and not restarts):
            order = by_step
        else:
            goes_on = _until_restart(step, readings, order, goes_on, stops[order])
        clock = step, readings[order]
    elif not trust:
        clock = own_clock(table.others, order, goes_on, stops[order])
    if episode:
        unordered = not (clock or trust)
        _check_flags(episode, order, goes_on, stops[order], unordered)
        if unordered and "next_state" not in table.ours:
            _refuse_resumed_blocks(episode, order, goes_on & ~stops[order])
    within = goes_on & ~stops[order]
    gaps = _gaps(table, *clock, order, within) if clock else np.zeros_like(within)
    return Grouping(order, goes_on & ~gaps, gaps, canonical)


def marks_starts(episode: Column | None) -> bool:
    return episode is not None and normalise(episode.name) in STARTS


def _ids(episode: Column) -> np.ndarray:
    return np.cumsum(episode.flags() == 1) if marks_starts(episode) else episode.ids()


def _until_restart(
    step: Column, readings: np.ndarray, order: np.ndarray, goes_on: np.ndarray, stops: np.ndarray
) -> np.ndarray:
    """Where ids are reused, an episode ends when its count starts again."""
    readings = readings[order]
    following = np.roll(readings, -1)
    restarts = goes_on & (following <= readings)
    repeats = restarts & ~stops & ((following > readings.min()) | (following == readings))
    cause = "Remove repeated rows, keep the file's order with columns={'step': None}"
    _refuse(step, order[np.roll(repeats, 1)], cause)
    return goes_on & ~restarts


def _gaps(
    table: Table, clock: Column, readings: np.ndarray, order: np.ndarray, within: np.ndarray
) -> np.ndarray:
    gaps = within.copy()
    gaps[within] = gaps_in(clock, np.diff(readings)[within[:-1]], readings.min())
    if gaps.any():
        warnings.warn(
            f"'{clock.name}' has gaps: {gaps.sum():,} in all, the first after "
            f"{table.first(order[gaps])}. Episodes are cut there. If no steps are missing and the "
            "rows are in order, pass columns={'step': None}.",
            stacklevel=2,
        )
    return gaps


def _check_flags(
    episode: Column, order: np.ndarray, goes_on: np.ndarray, stops: np.ndarray, unordered: bool
) -> None:
    later = np.roll(goes_on, 1)
    if stops.all():
        cause = "Every row has an end flag, yet this id has several rows. Flag only last steps"
        _refuse(episode, order[later], cause)
    elif unordered and (stops & goes_on).sum() > 1 and not (stops & later).any():
        cause = "Only first rows have end flags. Put the oldest step first, add a 'step' column"
        _refuse(episode, order[stops & goes_on], cause)


def _refuse_resumed_blocks(episode: Column, order: np.ndarray, unfinished: np.ndarray) -> None:
    """Interleaved logs change id after single rows. Whole blocks could be separate episodes."""
    adjacent = np.append(np.diff(order) == 1, False)
    interrupted = unfinished & ~adjacent
    if np.roll(unfinished & adjacent, 1)[interrupted].all():
        cause = (
            "That episode stopped earlier without an end flag, so this could continue it or "
            "start another. Add a 'step' column"
        )
        _refuse(episode, order[np.roll(interrupted, 1)], cause)


def _refuse(column: Column, rows: np.ndarray, cause: str) -> None:
    wrong = np.isin(np.arange(len(column.rows)), rows)
    column.refuse(wrong, f"{cause}, or give each episode an id of its own.")

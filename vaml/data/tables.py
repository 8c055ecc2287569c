"""Episodes from a table with one row per step."""

import warnings

import numpy as np
import pandas as pd

from vaml.data.arrays import take
from vaml.data.columns import Table
from vaml.data.episodes import Episodes
from vaml.errors import VamlError


def episodes_in(table: Table) -> Episodes:
    count = len(table.frame)
    if count == 0:
        raise VamlError("The table has no rows. Log at least one step.")
    terminated, truncated = (
        table.flags(*table.places[name]) if name in table.places else np.zeros(count, bool)
        for name in ("terminated", "truncated")
    )
    states, next_states, has_next, labels = _values(table, "state", "next_state")
    actions, action_labels = None, None
    if "action" in table.places:
        actions, _, _, action_labels = _values(table, "action")
    rewards = table.numbers(*table.places["reward"])
    order, ends = _group(table, terminated | truncated)
    terminated, truncated = terminated[order], truncated[order]
    episodes = Episodes(
        observations=states[order],
        actions=take(actions, order),
        rewards=rewards[order],
        next_observations=next_states[order],
        terminated=terminated,
        truncated=truncated | (ends & ~terminated),
        has_next=has_next[order],
        labels=labels,
        action_labels=action_labels,
    ).linked()
    if len(jumps := order[episodes.ends & ~ends]):
        warnings.warn(
            f"next_state is not the episode's following state in {len(jumps)} rows, first in "
            f"{table.unit} {table.frame.index[jumps.min()]}. Episodes are truncated there; "
            "look for missing or unsorted rows.",
            stacklevel=2,
        )
    return episodes


def _values(
    table: Table, name: str, successor: str = ""
) -> tuple[np.ndarray, np.ndarray, np.ndarray, tuple[str, ...] | None]:
    """A state or action, its successor, whether that is logged, and the labels that both index."""
    places, later = table.places[name], table.places.get(successor, [])
    if later and len(later) != len(places):
        raise VamlError(
            f"{name} has {len(places)} columns and {successor} has {len(later)}. Make them match."
        )
    if len(places) == 1 and table.holds_labels(places[0]):
        now = table.text(places[0])
        then = table.text(later[0], optional=True) if later else np.full(len(now), "", object)
        logged = then != ""
        codes, labels = pd.factorize(np.concatenate([now, np.where(logged, then, now)]), sort=True)
        return codes[: len(now)], codes[len(now) :], logged, tuple(labels)

    now = then = np.column_stack([table.numbers(place) for place in places])
    logged = np.zeros(len(now), bool)
    if later:
        parts = [table.numbers(place, optional=True) for place in later]
        then = np.column_stack(parts)
        logged = ~np.isnan(then).all(1)
        for place, part in zip(later, parts, strict=True):
            gaps = np.isnan(part).reshape(len(part), -1).any(1)
            table.check(gaps & logged, place, f"Give all of {successor}, or none of it.")
        then = np.where(logged[:, None], then, now)
    # pandas writes 3 as 3.0 in a column with gaps, so a single column counts by its values.
    single = now.shape[1] == 1
    if (single or now.dtype.kind == "i") and _whole(now) and _whole(then):
        now, then = now.astype(np.int64), then.astype(np.int64)
        return (now[:, 0], then[:, 0], logged, None) if single else (now, then, logged, None)
    return now.astype(np.float64, copy=False), then.astype(np.float64, copy=False), logged, None


def _whole(values: np.ndarray) -> bool:
    return bool(((values % 1 == 0) & (np.abs(values) < 2**63)).all())


def _group(table: Table, flagged: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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

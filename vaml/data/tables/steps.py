"""Episodes from a table with one row per step."""

import warnings

import numpy as np
import pandas as pd

from vaml.data.arrays import take
from vaml.data.episodes import Episodes
from vaml.data.tables.cells import Table
from vaml.data.tables.grouping import group_episodes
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
    order, ends = group_episodes(table, terminated | truncated)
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

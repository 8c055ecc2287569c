"""What was read from a file, in words."""

import re
from itertools import groupby
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vaml.data.episodes import Episodes
from vaml.spaces import Categories, Labels, Record
from vaml.spaces.logged import abridged, categories_of


def summarise(episodes: Episodes) -> str:
    """The steps and episodes, and the type of each column of the state and the action."""
    ended, total = episodes.terminated.sum(), episodes.ends.sum()
    lines = [
        f"{len(episodes):,} steps in {total:,} episodes "
        f"({ended:,} terminated, {total - ended:,} cut short)"
    ]
    states, actions = episodes.spaces()
    lines.append(f"  state: {_describe(states, episodes.state_names)}")
    if actions is not None:
        lines.append(f"  action: {_describe(actions, episodes.action_names)}")
    if not episodes.has_rewards:
        lines.append("  reward: not logged")
    return "\n".join(map(printable, lines))


def printable(text: str) -> str:
    """With control characters spelled out, so that a file's text cannot command a terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", lambda match: repr(match[0])[1:-1], text)


def _describe(space: Space, names: tuple[str, ...] | None) -> str:
    if not names:
        return str(space)
    kinds = groupby(zip(names, map(_kind, _columns(space)), strict=True), lambda pair: pair[1])
    return "; ".join(f"{abridged((name for name, _ in run), 12)} ({kind})" for kind, run in kinds)


def _columns(space: Any) -> list[Any]:
    """Each column's own space, or its bounds if it is a number."""
    match space:
        case Record():
            return [column for part in space.parts.values() for column in _columns(part)]
        case spaces.Tuple():
            return [column for part in space for column in _columns(part)]
        case spaces.Box():
            return list(zip(space.low.flat, space.high.flat, strict=True))
        case spaces.MultiDiscrete():
            pairs = zip(space.nvec, space.start, strict=True)
            return [spaces.Discrete(count, start=start) for count, start in pairs]
    return [space]


def _kind(column: Any) -> str:
    if isinstance(column, spaces.Discrete | Categories):
        values: Any = column.values if isinstance(column, Labels) else categories_of(column)
        return f"category of {column.n:,}: {abridged(str(value)[:30] for value in values)}"
    return "number from {:g} to {:g}".format(*column) if np.isfinite(column).all() else "number"

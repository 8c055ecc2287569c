"""Finding our columns among a table's headers."""

import re
from collections.abc import Mapping
from typing import Any

from vaml.errors import VamlError

_REQUIRED = ("episode", "state", "reward", "terminated", "truncated")
_ESSENTIAL = ("state", "reward")
_OPTIONAL = ("action", "next_state", "step")
_VECTORS = ("state", "action", "next_state")


def normalise(name: str) -> str:
    """Headers match whatever their case and spacing: `Next State` is `next_state`."""
    return re.sub(r"[\s-]+", "_", name.strip().lower())


def find_columns(header: list[str], columns: Mapping[str, Any]) -> dict[str, list[int]]:
    """The places in `header` of each of our columns that the table has."""
    names = [normalise(name) for name in header]
    places = {}
    for ours in _REQUIRED + _OPTIONAL:
        theirs = columns.get(ours, ours)
        if theirs is None and ours not in _ESSENTIAL:
            continue
        several = ours in _VECTORS and theirs is not None and not isinstance(theirs, str)
        wanted = [normalise(str(name)) for name in (theirs if several else [theirs])]
        if ours in _VECTORS and not several:
            wanted = _numbered(wanted[0], names) or wanted
        if repeated := [name for name in wanted if names.count(name) > 1]:
            raise VamlError(f"There are several columns named '{repeated[0]}'. Keep one.")
        if not (missing := [name for name in wanted if name not in names]):
            places[ours] = [names.index(name) for name in wanted]
        elif ours in _REQUIRED or ours in columns or len(wanted) > 1:
            remedy = f"Add it, or name yours with columns={{'{ours}': 'your_column'}}."
            if ours not in _ESSENTIAL:
                remedy += f" If the log has none, pass columns={{'{ours}': None}}."
            raise VamlError(
                f"There is no column '{missing[0]}', only: {', '.join(header)}. {remedy}"
            )
    return places


def _numbered(stem: str, names: list[str]) -> list[str]:
    """`stem_0, stem_1, ...`, or from 1, up to the highest number among `names`."""
    pattern = re.compile(rf"{re.escape(stem)}_?(\d+)")
    found = sorted((int(match[1]), name) for name in names if (match := pattern.fullmatch(name)))
    if found and stem in names:
        raise VamlError(f"There is both '{stem}' and '{found[0][1]}'. Keep or rename one of them.")
    for expected, (number, name) in enumerate(found, min(found[0][0], 1) if found else 0):
        if number > expected:
            raise VamlError(f"There is a column '{name}' but no '{stem}_{expected}'. Add it.")
    return [name for _, name in found]

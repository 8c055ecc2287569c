"""Our names for a log's columns, and finding those columns among a file's own names."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from vaml.errors import VamlError
from vaml.spaces.logged import abridged

Columns = Mapping[str, str | Sequence[str] | bool | None]
"""Our names to the file's. None says that there is no such column."""

Places = list[int] | dict[str, "Places"]
"""Where the columns for one of our names are. A group of arrays gives a dict."""

STARTS = ("episode_starts", "episode_start", "is_first")  # Flags in place of ids.

# After our own name, each is looked for under D4RL's, then under those of other libraries.
SYNONYMS = {
    "episode": STARTS,
    "step": (),
    "state": ("observations", "observation", "obs"),
    "action": ("actions", "acts"),
    "reward": ("rewards", "rews"),
    "next_state": ("next_observations",),
    "terminated": ("terminals", "terminations", "terminal"),
    "truncated": ("timeouts", "truncations", "episode_terminals"),
    "action_mask": ("action_masks", "infos/action_mask"),
}
VECTORS = ("state", "action", "next_state", "action_mask")


def check_columns(columns: Any) -> Columns:
    if not isinstance(columns, Mapping):
        raise VamlError(
            f"columns maps our names to the file's, as in {{reward: profit}}; got {columns!r}."
        )
    for ours, theirs in columns.items():
        if ours not in SYNONYMS:
            raise VamlError(
                f"columns maps our names to the file's, and '{ours}' is not one of ours: "
                f"{', '.join(SYNONYMS)}."
            )
        several = isinstance(theirs, Sequence) and not isinstance(theirs, str)
        if (several and not (theirs and ours in VECTORS)) or (ours, theirs) == ("state", None):
            raise VamlError(f"columns gives {ours} as {theirs}. Name the column that holds it.")
    return columns


def normalise(name: Any) -> str:
    """Names match whatever their case and spacing: `Next State` is `next_state`."""
    return re.sub(r"[\s-]+", "_", str(name).strip().lower())


def count_known(header: Sequence[str], columns: Columns) -> int:
    """How many of our columns a row of cells names. The header of a table names the most."""
    names = set(map(normalise, header))
    names |= {name.rstrip("_0123456789") for name in names}
    return sum(
        any(normalise(name) in names for name in listed(columns.get(ours) or [ours, *others]))
        for ours, others in SYNONYMS.items()
    )


def find_columns(header: list[str], columns: Columns, noun: str = "column") -> dict[str, Places]:
    """The places in `header` of each of our columns that the file has."""
    names = list(map(normalise, header))
    required = ("episode", "state", "reward") if noun == "column" else ("state", "reward")
    places: dict[str, Places] = {}
    found_as: dict[str, str] = {}
    for ours in SYNONYMS:
        theirs = columns.get(ours, ours)
        if theirs is None or (ours == "terminated" and theirs is True):
            continue
        if isinstance(theirs, Sequence) and not isinstance(theirs, str):
            if absent := [name for name in theirs if not _exactly(name, header, names)]:
                raise missing(ours, absent[0], header, noun)
            places[ours] = [_exactly(name, header, names)[0] for name in theirs]
            if len(set(places[ours])) < len(theirs):
                raise VamlError(f"columns lists a {noun} twice in {ours}. List each once.")
            continue
        candidates = [str(theirs)] if ours in columns else usual_names(ours, noun)
        if ours == "next_state" and ours not in columns and "state" in found_as:
            candidates.insert(0, f"next_{found_as['state']}")
        for name in candidates:
            if found := (_vector if ours in VECTORS else _exactly)(name, header, names):
                places[ours], found_as[ours] = found, name
                break
        else:
            if ours in required or ours in columns:
                raise missing(ours, candidates[0], header, noun)
    return places


def usual_names(ours: str, noun: str) -> list[str]:
    """A table is asked for our name first, and a file of arrays for D4RL's."""
    others = SYNONYMS[ours]
    return (
        [*others[:1], ours, *others[1:]] if noun == "key" and others != STARTS else [ours, *others]
    )


def missing(ours: str, name: str, header: Sequence[str], noun: str) -> VamlError:
    remedy = f"Add it, or name yours with columns={{'{ours}': 'your_{noun}'}}."
    if ours != "state":
        remedy += f" If the log has none, pass columns={{'{ours}': None}}."
    present = abridged((name[:40] for name in header), 40)
    return VamlError(f"There is no {noun} '{name}', only: {present}. {remedy}")


def every_place(places: Mapping[str, Places]) -> list[int]:
    groups = (every_place(part) if isinstance(part, dict) else part for part in places.values())
    return sorted({place for group in groups for place in group})


def listed(names: Any) -> list[str]:
    return list(map(str, names)) if isinstance(names, list | tuple) else [str(names)]


def _exactly(name: str, header: list[str], names: list[str]) -> list[int]:
    """The place of one column, if it is there."""
    wanted = normalise(name)
    if len(found := [place for place, other in enumerate(names) if other == wanted]) > 1:
        if name == wanted or header.count(name) != 1:
            raise VamlError(f"There are several columns named '{wanted}'. Keep one.")
        return [header.index(name)]
    return found


def _vector(name: str, header: list[str], names: list[str]) -> Places:
    """One column, or `name_0, name_1, ...` (or from 1), or the group `name/a, name/b, ...`."""
    stem = normalise(name)
    pattern = re.compile(rf"{re.escape(stem)}_?(\d+)")
    found = sorted(
        (int(m[1]), i) for i, other in enumerate(names) if (m := pattern.fullmatch(other))
    )
    if found and stem in names:
        raise VamlError(f"There is both '{stem}' and '{header[found[0][1]]}'. Keep or rename one.")
    for expected, (number, place) in enumerate(found, min(found[0][0], 1) if found else 0):
        if number > expected:
            raise VamlError(f"There is '{header[place]}' but no '{stem}_{expected}'. Add it.")
        if number < expected:
            raise VamlError(f"There are several columns named '{names[place]}'. Keep one.")
    if places := [place for _, place in found] or _exactly(name, header, names):
        return places
    depth = name.count("/") + 1
    inside = (own for own, other in zip(header, names, strict=True) if other.startswith(f"{stem}/"))
    parts = dict.fromkeys(path.split("/")[depth] for path in inside)
    return {part: _vector(f"{name}/{part}", header, names) for part in parts}

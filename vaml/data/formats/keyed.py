"""Episodes from flat arrays with D4RL's names, in an NPZ or HDF5 file."""

import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from vaml.data import arrays
from vaml.data.arrays import Batch
from vaml.data.episodes import Episodes
from vaml.errors import VamlError

# D4RL's key comes first, then Gymnasium's and Minari's words for the same thing.
_KEYS = {
    "state": ("observations",),
    "action": ("actions",),
    "reward": ("rewards",),
    "terminated": ("terminals", "terminated", "terminations"),
    "truncated": ("timeouts", "truncated", "truncations"),
    "next_state": ("next_observations",),
}
_REQUIRED = ("state", "reward", "terminated")


def read_d4rl(
    available: list[str],
    read: Callable[[Collection[str]], dict[str, Batch]],
    columns: Mapping[str, Any],
) -> Episodes:
    """`read` loads some of the `available` keys; the others are never touched."""
    keys = _choose_keys(available, columns)
    stored = read(list(keys.values()))
    arrays.check_rows(stored)
    arrays.check_finite(stored)
    steps = {name: stored[key] for name, key in keys.items()}
    terminated = arrays.as_flags(keys["terminated"], steps["terminated"])
    truncated = np.zeros_like(terminated)
    if "truncated" in keys:
        truncated = arrays.as_flags(keys["truncated"], steps["truncated"])
    elif "next_state" not in keys and "truncated" not in columns:
        warnings.warn(
            "The data has neither 'timeouts' nor 'next_observations', so a reset at a time limit "
            "would be read as an ordinary step. Add one of them, or pass "
            "columns={'truncated': None} if no episode was cut short.",
            stacklevel=2,
        )
    return Episodes(
        steps["state"],
        steps.get("action"),
        steps["reward"],
        steps.get("next_state", steps["state"]),
        terminated,
        truncated,
        has_next=np.full(len(terminated), "next_state" in keys),
    ).linked()


def _choose_keys(available: list[str], columns: Mapping[str, Any]) -> dict[str, str]:
    keys = {}
    for name, usual in _KEYS.items():
        wanted = (columns[name],) if name in columns else usual
        if found := [key for key in wanted if key in available]:
            keys[name] = found[0]
        elif name in _REQUIRED or columns.get(name) is not None:
            raise VamlError(
                f"There is no key '{wanted[0]}', only: {', '.join(available)}. "
                f"Add it, or name yours with columns={{'{name}': 'your_key'}}."
            )
    return keys

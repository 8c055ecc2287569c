"""`columns` for sources that record their own episodes and spaces."""

from typing import Any

import numpy as np
from gymnasium import spaces

from vaml.data.headers import SYNONYMS, Columns, listed
from vaml.errors import VamlError


def pick_parts(fields: dict[str, Any], columns: Columns) -> dict[str, Any]:
    """The fields of `Episodes`, with only the parts of Dicts and Tuples that `columns` names."""
    fields = dict(fields)
    for ours, theirs in columns.items():
        if theirs in (ours, *SYNONYMS[ours]) and ours not in ("episode", "step"):
            continue
        if ours == "reward" and theirs is None:
            fields |= {"rewards": np.zeros(len(fields["rewards"])), "has_rewards": False}
        elif ours == "action" and theirs is None:
            fields |= dict.fromkeys(
                ["actions", "action_space", "action_labels", "action_names", "action_masks"]
            )
        elif ours == "action_mask" and theirs is None:
            fields["action_masks"] = None
        elif ours == "state":
            _pick(fields, ["observations", "next_observations"], "observation_space", theirs)
        elif ours == "action":
            _pick(fields, ["actions"], "action_space", theirs)
        else:
            raise VamlError(
                f"It has no column '{theirs}', and records its own {ours}. Leave {ours} out of "
                "columns."
            )
    return fields


def _pick(fields: dict[str, Any], batches: list[str], space: str, names: Any) -> None:
    whole = fields[batches[0]]
    keys = (
        whole if isinstance(whole, dict) else range(len(whole) if isinstance(whole, tuple) else 0)
    )
    present = {str(key): key for key in keys}
    wanted = [name.removeprefix(f"{batches[0]}/") for name in listed(names)]
    if absent := [name for name in wanted if name not in present]:
        choice = f"Choose among: {', '.join(present)}." if present else "They are one array."
        raise VamlError(f"Its {batches[0]} have no part '{absent[0]}'. {choice}")
    for field in [*batches, space]:
        if fields[field] is not None:
            parts = [(name, fields[field][present[name]]) for name in wanted]
            joined = spaces.Dict(parts) if field == space else dict(parts)
            fields[field] = joined if isinstance(names, list | tuple) else parts[0][1]

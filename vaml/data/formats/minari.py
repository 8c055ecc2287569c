"""Episodes from a Minari dataset on this computer."""

import json
import math
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from vaml.data import arrays
from vaml.data.episodes import Episodes
from vaml.data.formats.hdf5 import check_hdf5
from vaml.data.formats.recorded import pick_parts
from vaml.data.headers import Columns
from vaml.errors import VamlError, require
from vaml.spaces.descriptions import text_keys


def minari_folder(path: Path) -> Path | None:
    """The `data` folder of the dataset that `path` names, if it names one."""
    folders = [path.parent] if path.name == "main_data.hdf5" else [path, path / "data"]
    return next((folder for folder in folders if (folder / "metadata.json").is_file()), None)


def read_minari(folder: Path, columns: Columns) -> Episodes:
    metadata = json.loads((folder / "metadata.json").read_bytes())
    storage = _open_storage(folder, metadata)
    spaces_found = {key: getattr(storage, key) for key in ("observation_space", "action_space")}
    logs = list(storage.get_episodes(range(metadata["total_episodes"])))
    parts = [_steps(log) for log in logs if len(log["rewards"])]
    found = sum(len(part["rewards"]) for part in parts)
    if not parts or found != metadata["total_steps"]:
        raise VamlError(
            f"It declares {metadata['total_steps']} steps and holds {found}. Write it again, "
            "with one observation more than actions in every episode."
        )
    if short := [log["id"] for log in logs if _length(log["observations"]) == len(log["rewards"])]:
        warnings.warn(
            f"{len(short)} episodes lack their last observation, first episode {short[0]}. "
            "Their last steps count towards returns, but teach a model no next state.",
            stacklevel=2,
        )
    fields = pick_parts(arrays.concatenate(parts) | spaces_found, columns)
    if text := text_keys(space := fields["observation_space"]):
        warnings.warn(f"Text is left out of observations: {text}.", stacklevel=2)
        fields = pick_parts(fields, {"state": [key for key in space if key not in text]})
    for name, array in arrays.named_arrays(fields["observations"]):
        if array.dtype.kind not in "biuf":
            raise VamlError(
                f"The part '{name}' of its observations is text. Choose the others, as in "
                "columns={'state': ['image', 'direction']}."
            )
    limit = json.loads(metadata.get("env_spec") or "{}").get("max_episode_steps")
    return Episodes(**fields, time_limit=limit)


def _open_storage(folder: Path, metadata: dict[str, Any]) -> Any:
    # Without both spaces, Minari makes the environment, importing whatever module the file names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise VamlError(
            "Its metadata.json lacks the spaces, and finding them would run code that it names. "
            "Add 'observation_space' and 'action_space' to it, as written by "
            "minari.serialization.serialize_space."
        )
    arrays.check_size(metadata["total_steps"], 0)
    require("PIL", "minari")
    if metadata["data_format"] == "hdf5":
        check_hdf5(folder / "main_data.hdf5")
    else:
        require("pyarrow", "data")
    storage = require("minari.dataset.minari_storage", "minari").MinariStorage.read(folder)
    width = _width(storage.observation_space) + _width(storage.action_space)
    arrays.check_size(0, metadata["total_steps"] * width)  # Images are stored compressed.
    return storage


def _width(space: spaces.Space) -> int:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return sum(map(_width, space.values() if isinstance(space, spaces.Dict) else space))
    return math.prod(space.shape or ())


def _steps(log: dict[str, Any]) -> dict[str, arrays.Batch]:
    """One episode's T + 1 observations, or only T, as T steps."""
    count, seen = len(log["rewards"]), _length(log["observations"])
    lengths = {key: _length(log[key]) for key in ("actions", "terminations", "truncations")}
    if seen - count not in (0, 1) or set(lengths.values()) != {count}:
        raise VamlError(
            f"Episode {log['id']} has {count} rewards, {seen} observations and {lengths}. "
            "Give it one of each per step, and the last observation."
        )
    observations = arrays.map_arrays(np.asarray, log["observations"])  # Text comes as a list.
    successors = np.arange(1, count + 1)
    truncated = np.array(log["truncations"], bool)
    truncated[-1] |= not log["terminations"][-1]
    masks: Any = (log.get("infos") or {}).get("action_mask")
    is_masked = isinstance(masks, np.ndarray) and len(masks) == count + 1
    return ({"action_masks": masks[:count] != 0} if is_masked else {}) | {
        "observations": arrays.take(observations, slice(count)),
        "actions": log["actions"],
        "rewards": log["rewards"],
        "next_observations": arrays.take(observations, successors.clip(max=seen - 1)),
        "terminated": log["terminations"],
        "truncated": truncated,
        "has_next": successors < seen,
    }


def _length(batch: arrays.Batch) -> int:
    return min(map(len, arrays.leaves(batch)))

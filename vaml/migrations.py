"""How what an earlier format stored becomes the present one.

Each step takes a module's description, as in `config.json`, and its tensors, named from the module
on. It changes both in place, so that the module answers as it did when it was saved.
"""

from statistics import fmean
from typing import Any

import torch
from torch import Tensor

Description = dict[str, Any]
State = dict[str, Tensor]

_SEARCH_OPTIONS = ("horizon", "population", "iterations", "particles", "elites", "temperature")


def migrate(version: int, description: Description, state: State) -> None:
    if version <= 1:
        _from_format_1(description, state)
    if version <= 3:
        _from_format_3(description, state)
    if version <= 4:
        _from_format_4(description)


def _from_format_4(description: Description) -> None:
    encoder = description["arguments"].get("encoder") if description["kind"] == "world" else None
    if encoder and encoder["name"] == "conv":
        encoder["arguments"]["whiten"] = False


def _from_format_3(description: Description, state: State) -> None:
    _rename_buffers(state)
    if description["kind"] == "returns":
        _rename(description["arguments"], {"laws": "probs", "cell_laws": "cell_probs"})


def _rename_buffers(state: State) -> None:
    for name in [name for name in state if name.endswith("hopes")]:
        state[name.removesuffix("hopes") + "optimistic_q"] = state.pop(name)


def _from_format_1(description: Description, state: State) -> None:
    match description["kind"], description["name"]:
        case "world", _:
            _rename(state, {"starts": "origins.starts", "visits": "origins.visits"})
            _straighten_rewards(state)
        case "planner", "sac":
            _rename(state, {"policy.": "value.policy."})
        case "planner", "fvi":
            description["name"] = "fvi_format_1"
            _keep_what_acts(description["arguments"], state)
        case "planner", "cem" | "mppi":
            options = description["arguments"]
            search = {name: options.pop(name) for name in _SEARCH_OPTIONS if name in options}
            base = {"kind": "planner", "name": "fvi", "arguments": options}
            _from_format_1(base, state)
            description["arguments"] = search | {"base": base, "from_policy": False}
            state |= {f"base.{name}": tensor for name, tensor in state.items()}
            _rename(state, {"actor.": "base.actor."})


def _straighten_rewards(state: State) -> None:
    """Rewards were linear in the heads' outputs, as a `Scale` is when those are small."""
    shrink = 2.0**-10
    scales = torch.stack([state.pop("heads.centre"), state.pop("heads.unit") / shrink], 1)
    for name, scale in zip(["scale", "final_scale"], scales, strict=True):
        state[f"heads.{name}.current"] = state[f"heads.{name}.goal"] = scale
    for name in ("heads.network.last", "heads.network.last_bias"):
        state[name] = state[name] * torch.tensor([shrink, shrink, 1])


def _keep_what_acts(arguments: dict[str, Any], state: State) -> None:
    for name in set(arguments) - {"states", "actions", "gamma", "width"}:
        del arguments[name]
    for name in [name for name in state if name.startswith("learner.")]:
        del state[name]
    _rename(state, {"maximiser.network.": "actor."})


def _rename(state: State, prefixes: dict[str, str]) -> None:
    for old, new in prefixes.items():
        for name in [name for name in state if name.startswith(old)]:
            state[new + name.removeprefix(old)] = state.pop(name)


def migrate_loop(version: int, state: dict[str, Any]) -> None:
    """Bring a checkpoint's loop up to date, in place."""
    if version <= 3:
        _rename_buffers(state)
    if version == 2:  # It scored noisy episodes, which trials cannot be held against.
        old = state["_extra_state"]["best"]
        stands_in = old["stand_in"] is not None and old["stand_in"] is old["best_weights"]
        is_stale = stands_in and fmean(total for total, _ in old["stretch"]) < old["best"] - 1e-6
        state["_extra_state"]["best"] = {"best_weights": old["stand_in"], "has_collapsed": is_stale}


def migrate_run(config: dict[str, Any]) -> None:
    """Bring a run's stored options up to date, in place. Format 1 knew no encoder."""
    if "encoder" not in config:
        _options_from_format_1(config)
    if config["encoder"]["name"] == "conv" and "size" in config["encoder"]:
        config["encoder"].setdefault("whiten", False)
    if config["env"].get("background"):
        config["env"].setdefault("contrast", 0.5)


def _options_from_format_1(config: dict[str, Any]) -> None:
    config["encoder"] = {"name": "none"}
    config["env"].setdefault("repeat", 1)
    if not config["env"]["distractors"]:
        config["env"]["noise"] = 0.0  # Which had no effect, and is now refused.
    planner = config["planner"]
    if planner["name"] in ("auto", "fvi", "cem", "mppi"):
        for name in ("jitter", "tremble"):
            planner.pop(name, None)
    if planner["name"] in ("cem", "mppi"):
        planner["base"] = "fvi"
    for options in (config["model"], config["heads"], planner):
        if options.get("sparsity") == 0.3:  # The default then, for a lasso on every input.
            options["sparsity"] = 4.0
    if "vaml" in config["loss"]:
        config["loss"]["vaml"]["name"] = "anchored"

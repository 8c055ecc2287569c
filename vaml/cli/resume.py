"""The options with which a stored run resumes, or goes on online."""

from pathlib import Path

from vaml.cli.options import Config, among, default_options, flatten, refuse_unused
from vaml.cli.plugins import CODE_OPTIONS, names_module
from vaml.cli.runs import READING, read_config, reading_of
from vaml.errors import VamlError

# What `resume=true` takes from the command line. The checkpoint knows if the data is the same.
MAY_CHANGE = (
    *("steps", "loop.rounds", "loop.compile", "threads", "vectorize", "trainer", "evaluation"),
    *("plugins", "data", *READING),
)
_AGENT = ("encoder", "model", "loss", "features", "planner", "heads")
_FIXED_GROUPS = ("env", "heads", "loop", "evaluation", "trainer")


def resumed_config(out: Path, current: Config, given: set[str]) -> Config:
    """The stored config, with what the command line may change or must repeat."""
    # These import torch, which a new run leaves for later.
    from vaml.envs.wrappers import imports_code
    from vaml.migrations import migrate_run

    stored, defaults = read_config(out), default_options("train")
    migrate_run(stored)
    config = {name: defaults[name] for name in current} | stored  # Options may have been added.
    config |= {group: defaults[group] | config[group] for group in _FIXED_GROUPS}
    config["trainer"] = {name: config["trainer"][name] for name in defaults["trainer"]}
    before, now = (flatten(c) | {"loss": sorted(c["loss"])} for c in (config, current))
    # A group's choice stands for its name, but the trainer's for all its options.
    chosen = {f"{group}.name" for group in given} | set(among(now, given & {"trainer"}))
    for name in sorted(now.keys() & {*given, *chosen, *["loss"] * bool(among(given, ["loss"]))}):
        if among([name], MAY_CHANGE):
            group, *options = name.split(".")
            if group in _FIXED_GROUPS:
                config[group][options[0]] = current[group][options[0]]
            else:
                config[group] = current[group]
        elif before.get(name) != now[name] and now[name] not in ("auto", None):
            raise VamlError(
                f"{out} began with {name}={before.get(name)}, so it cannot resume with "
                f"{now[name]}. Leave the option out, or start a new run."
            )
    if any(bool(config[name]) != bool(before[name]) for name in ("steps", "data")):
        raise VamlError(
            f"{out} cannot gain or lose its data or its steps. Start a new run; to go on online "
            f"from an offline one, give start={out} and another out=."
        )
    code = {name: (config[name], current[name]) for name in CODE_OPTIONS}
    if names_module(config["env"]["id"]):
        code["env.id"] = config["env"]["id"], current["env"]["id"]
    if imports_code(config["env"]["wrappers"]):
        code["env.wrappers"] = config["env"]["wrappers"], current["env"]["wrappers"]
    if absent := [f"{name}={old}" for name, (old, new) in code.items() if old and old != new]:
        raise VamlError(
            f"{out} began with {' '.join(absent)}, and a stored run may not import code. "
            "If you trust it, give that again."
        )
    return config


def online_config(current: Config, given: set[str]) -> Config:
    """The options of a new online run that `start`s from an offline one's agent and log."""
    from vaml.migrations import migrate_run

    start = current["start"]
    migrate_run(stored := read_config(start))
    if stored["steps"]:
        raise VamlError(
            f"{start} is an online run. Extend it with out={start} resume=true steps=…."
        )
    refuse_unused(given, [*_AGENT, "env.history"], "to start=, which keeps the run's own")
    config = current | {name: stored[name] for name in _AGENT} | reading_of(stored, current, given)
    changed = {name: x for name, x in current["env"].items() if among(given, [f"env.{name}"])}
    config["env"] = current["env"] | stored["env"] | changed
    if "id" not in changed and (not config["env"]["id"] or names_module(config["env"]["id"])):
        raise VamlError("start= goes on in an environment. Name it with env.id=….")
    return config | {"steps": 2000 if current["steps"] is None else current["steps"]}

"""The options with which a stored run resumes."""

from pathlib import Path

from hydra.core.hydra_config import HydraConfig

from vaml.cli.options import Config, flatten
from vaml.cli.runs import CONFIG, stored_env
from vaml.errors import VamlError

# What `resume=true` takes from the command line. The rest must stay as the run began.
_MAY_CHANGE = ("steps", "loop.rounds", "loop.compile", "data", "threads", "trainer.", "evaluation.")
_NAMES_CODE = ("plugins", "reward", "critic")


def resumed_config(stored: Config, current: Config, out: Path) -> Config:
    """The stored config, with what the command line may change or must repeat."""
    if not stored.keys() >= {"env", "model", "loss", "planner", "loop"}:
        raise VamlError(f"{out / CONFIG} is not the config of a training run. Check out=.")
    from vaml.migrations import migrate_run  # Imports torch, which a new run leaves for later.

    migrate_run(stored)
    stored = current | stored
    stored["loop"] = current["loop"] | stored["loop"]
    given = [word.lstrip("+~").split("=")[0] for word in HydraConfig.get().overrides.task]
    before = flatten(stored)
    for key, value in flatten(current).items():
        if not any(f"{key}.".startswith(f"{name}.") for name in given):
            continue
        if key.startswith(_MAY_CHANGE):
            group, _, name = key.rpartition(".")
            (stored[group] if group else stored)[name] = value
        elif before.get(key) != value and value not in ("auto", None) and key not in _NAMES_CODE:
            raise VamlError(
                f"{out} began with {key}={before.get(key)}, so it cannot resume with {value}. "
                "Leave the option out, or start a new run."
            )
    if bool(stored["steps"]) != bool(before["steps"]):
        raise VamlError(
            f"{out} cannot switch between offline and online. Start a new run from its data."
        )
    for key in _NAMES_CODE:
        if bool(stored[key]) != bool(current[key]):
            raise VamlError(
                f"{out} began with {key}={stored[key]}, and a stored run may not import code. "
                "If you trust it, give that option again."
            )
        stored[key] = current[key]
    if stored["env"]["id"]:
        stored["env"] = stored_env(out, current["env"]["id"])
    return stored

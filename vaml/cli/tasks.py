"""The environment in which a saved agent plays."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from vaml.cli.options import Config, check_options
from vaml.cli.plugins import names_module
from vaml.cli.runs import CONFIG, read_config, saved_codecs
from vaml.envs import make_env
from vaml.envs.wrappers import imports_code
from vaml.errors import VamlError
from vaml.migrations import migrate_run
from vaml.spaces import Codec


def env_of_run(run: Path, env: Config, given: set[str]) -> Callable[[], gymnasium.Env]:
    """Makes the run's environment, changed by the options in `env` that were given."""
    stored: Config = {}
    if (run / CONFIG).exists() or not (run / "config.json").exists():
        migrate_run(config := read_config(run))
        stored = config["env"]
    changes = {name: value for name, value in env.items() if f"env.{name}" in given}
    if changes.get("history", history := stored.get("history", 1)) != history:
        raise VamlError(f"The agent in {run} has env.history={history}. Leave the option out.")
    options = stored | changes
    options["kwargs"] = _merged(stored.get("kwargs", {}), env.get("kwargs", {}))
    if not options.get("id"):
        raise VamlError(f"{run} was trained without an environment. Give env.id=… or data=….")
    if "id" not in changes and names_module(options["id"]):
        raise VamlError(
            f"{run} used an environment from your own module, and a stored run may not import "
            f"code. If you trust it, give it again: env.id={options['id']}"
        )
    if "wrappers" not in changes and imports_code(options.get("wrappers")):
        raise VamlError(
            f"{run} used wrappers from your own module, and a stored run may not import code. "
            f"If you trust them, give env.wrappers again: {options['wrappers']}"
        )
    make = partial(make_env, **check_options(make_env, "env", options))
    with make() as made:
        check_spaces(made, *saved_codecs(run), exactly=bool(stored.get("id")))
    return make


def check_spaces(env: gymnasium.Env, observations: Codec, actions: Codec, exactly: bool) -> None:
    """Refuse an environment that an agent does not fit.

    Spaces that were inferred from a log need not match `exactly`: it shows only some values.
    """
    seen, taken = Codec(env.observation_space), Codec(env.action_space)
    fits = _layout(seen, exactly) == _layout(observations, exactly)
    if fits and _layout(taken, exactly) == _layout(actions, exactly):
        ours, theirs = (codec.decode(codec.bounds()) for codec in (actions, taken))
        within = np.allclose(ours, theirs if exactly else np.clip(ours, *theirs))
        if within and (actions.finite or not taken.finite):
            return
    raise VamlError(
        f"The agent sees {observations.space} and acts in {actions.space}, but this environment "
        f"has {seen.space} and {taken.space}. Use the task that it was trained on."
    )


def _layout(codec: Codec, exactly: bool) -> Any:
    if codec.space.shape is not None and not exactly:
        return codec.space.shape
    counts = [0] * codec.continuous + [count * exactly for count in codec.categories]
    names = [name for name, _ in codec.coordinates()]
    return codec.space.shape, sorted(zip(names, counts, strict=True))


def _merged(old: Any, new: Any) -> Any:
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return new
    return old | {key: _merged(old.get(key), value) for key, value in new.items()}

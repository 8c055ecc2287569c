"""Wrappers that a config names, and the one that leaves text out of observations."""

import pkgutil
from typing import Any

import gymnasium
from gymnasium import spaces

from vaml.errors import VamlError
from vaml.spaces.descriptions import text_keys

_RUNNING_STATISTICS = (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward)


def wrap(env: gymnasium.Env, wrappers: Any) -> gymnasium.Env:
    """Apply each entry in turn: a name, or `{name: NAME, argument: value, ...}`.

    A name is that of one of Gymnasium's wrappers, or `module:Class`.
    """
    for name, arguments in map(_parsed, _listed(wrappers)):
        wrapper = _resolve(name)
        try:
            env = wrapper(env, **arguments)
        except Exception as error:  # Each wrapper has its own way to reject an argument.
            raise VamlError(
                f"Cannot apply the wrapper {name} ({type(error).__name__}: {error}). Check its "
                "arguments and its place in env.wrappers."
            ) from error
    return env


def imports_code(wrappers: Any) -> bool:
    """Whether any of these wrappers is not Gymnasium's own."""
    return any(":" in name for name, _ in map(_parsed, _listed(wrappers)))


class WithoutText(gymnasium.wrappers.FilterObservation):
    """Leaves out the parts of a Dict observation that are text, whose keys are `left_out`."""

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        assert isinstance(env.observation_space, spaces.Dict)
        self.left_out = text_keys(env.observation_space)
        super().__init__(env, [key for key in env.observation_space if key not in self.left_out])


def _listed(wrappers: Any) -> list[Any]:
    return list(wrappers) if isinstance(wrappers, list | tuple) else [wrappers] if wrappers else []


def _parsed(entry: Any) -> tuple[str, dict[str, Any]]:
    match entry:
        case str():
            return _parsed({"name": entry})
        case {"name": str(name), **arguments}:  # Wrappers want their shapes as tuples.
            own = name.removeprefix("gymnasium.wrappers.").removeprefix("gymnasium.wrappers:")
            return own, {
                str(k): tuple(x) if isinstance(x, list) else x for k, x in arguments.items()
            }
    raise VamlError(
        f"An entry of env.wrappers is a name or {{name: NAME, argument: value}}, not {entry!r}."
    )


def _resolve(name: str) -> Any:
    try:
        is_own = name in gymnasium.wrappers.__all__
        if not (is_own or ":" in name):
            raise ValueError("Gymnasium has none of that name")
        wrapper = getattr(gymnasium.wrappers, name) if is_own else pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, gymnasium.error.Error) as error:
        raise VamlError(
            f"Cannot find the wrapper {name} ({error}). Name one in gymnasium.wrappers, or your "
            "own as module:Class."
        ) from error
    if wrapper in _RUNNING_STATISTICS:
        raise VamlError(
            f"{name} starts its statistics anew with each environment, so stored steps and a saved "
            "agent would not match it. Leave it out: vaml scales observations and rewards itself."
        )
    return wrapper

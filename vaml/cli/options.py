"""Options from the command line, as nested dicts of plain values. Each is applied or refused."""

import functools
import inspect
import math
import types
from collections.abc import Callable, Iterable
from typing import Any, get_args

import hydra
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf

from vaml.errors import VamlError, check_limit

Config = dict[str, Any]

_PLAIN = {int: (int,), float: (int, float), bool: (bool,), str: (str,), type(None): (type(None),)}
_LIMITS = {
    name: most
    for most, names in {
        1_000: "depth members threads degree horizon rollout particles iterations",
        10_000: "width rank basis bins samples",
        100_000: "size batch_size population",
        1_000_000: "episodes curve_episodes rollouts",
        10_000_000: "updates",
        2**63 - 1: "seed",
    }.items()
    for name in names.split()
}


def check_options(function: Callable[..., Any], group: str, options: Config) -> Config:
    """Refuse options that a function lacks, or whose plain type or size is wrong."""
    parameters = inspect.signature(function).parameters
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, value in options.items():
        label = f"{group}.{name}".lstrip(".")
        if name not in parameters and not open_ended:
            raise VamlError(f"There is no option {label}. Add --help to list them.")
        hint = parameters[name].annotation if name in parameters else Any
        _check_value(label, value, get_args(hint) if isinstance(hint, types.UnionType) else (hint,))
    return options


def check_command(command: str, config: Config) -> None:
    """Refuse what is not among a command's options, or not of its default's type."""
    defaults = default_options(command)
    if odd := sorted(config.keys() ^ defaults.keys()):
        problem = "There is no option" if odd[0] in config else "Do not remove"
        raise VamlError(f"{problem} {odd[0]}. See `vaml {command} --help`.")
    for name, default in defaults.items():
        if isinstance(default, dict) and not isinstance(config[name], dict):
            raise VamlError(f"{name} is a group of options. Set one, as in {name}.NAME=VALUE.")
        _check_value(name, config[name], (type(default) if default is not None else Any,))
    if config.get("seed", 0) < 0 or config.get("threads", 1) < 1:
        raise VamlError("seed must be 0 or more, and threads 1 or more.")


@functools.cache
def default_options(command: str) -> Any:
    return OmegaConf.to_container(hydra.compose(command))


def given_options(command: str, config: Config) -> set[str]:
    """The names of what the user set: on the command line, or in a config of their choice."""
    words = HydraConfig.get().overrides.task if HydraConfig.initialized() else []
    defaults = flatten(default_options(command))
    flat, typed = flatten(config), {word.lstrip("+~").split("=")[0] for word in words}
    changed = {name for name, value in flat.items() if value != defaults.get(name, ...)}
    return changed | {name for name in typed if flat.get(name, ...) is not None}


def among(given: Iterable[str], names: Iterable[str]) -> list[str]:
    """The given options that have one of these names, or lie in such a group."""
    prefixes = tuple(f"{name}." for name in names)
    return sorted(option for option in given if f"{option}.".startswith(prefixes))


def refuse_unused(given: Iterable[str], names: Iterable[str], reason: str) -> None:
    if unused := among(given, names):
        raise VamlError(f"{unused[0]} does not apply {reason}. Leave it out.")


def flatten(config: Config, prefix: str = "") -> Config:
    """Nested options under dotted names."""
    flat: Config = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat


def _check_value(label: str, value: Any, kinds: tuple[Any, ...]) -> None:
    if all(kind in _PLAIN for kind in kinds) and not any(type(value) in _PLAIN[k] for k in kinds):
        raise VamlError(f"{label} must be of type {kinds[0].__name__}, not {value!r}.")
    if isinstance(value, float) and math.isnan(value):
        raise VamlError(f"{label} must be a number, not {value}.")
    if isinstance(value, int) and (most := _LIMITS.get(label.rpartition(".")[2])):
        check_limit(label, value, most, "Lower it.")

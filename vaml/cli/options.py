"""Options from the command line, as nested dicts of plain values."""

import inspect
import types
from collections.abc import Callable
from typing import Any, get_args

from vaml.errors import VamlError

Config = dict[str, Any]

_PLAIN = {int: (int,), float: (int, float), bool: (bool,), str: (str,), type(None): (type(None),)}


def check_options(function: Callable[..., Any], group: str, options: Config) -> Config:
    """Refuse options that a function lacks, or whose plain type is wrong."""
    parameters = inspect.signature(function).parameters
    open_ended = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    for name, value in options.items():
        label = f"{group}.{name}".lstrip(".")
        if name not in parameters:
            if open_ended:
                continue
            raise VamlError(f"There is no option {label}. Add --help to list them.")
        hint = parameters[name].annotation
        kinds = get_args(hint) if isinstance(hint, types.UnionType) else (hint,)
        if all(kind in _PLAIN for kind in kinds):
            allowed = [plain for kind in kinds for plain in _PLAIN[kind]]
            if type(value) not in allowed:
                raise VamlError(f"{label} must be of type {kinds[0].__name__}, not {value!r}.")
    return options


def flatten(config: Config, prefix: str = "") -> Config:
    """Nested options under dotted names."""
    flat: Config = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat

"""Calling code with options from the command line."""

import inspect
import pkgutil
import sys
import types
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, get_args

from vaml.cli.runs import Config
from vaml.errors import VamlError

_PLAIN = {int: (int,), float: (int, float), bool: (bool,), str: (str,), type(None): (type(None),)}


def import_plugins(config: Config) -> None:
    """Make the user's modules importable from the working folder, and import `plugins`."""
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    plugins = config.get("plugins") or []
    for module in [plugins] if isinstance(plugins, str) else plugins:
        try:
            import_module(module)
        except ImportError as error:
            raise VamlError(f"Cannot import the plugin {module}: {error}.") from error


def user_function(config: Config, key: str) -> Any:
    """The object that an option names as `module:name`, or None."""
    if config.get(key) is None:
        return None
    try:
        return pkgutil.resolve_name(config[key])
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise VamlError(f"Cannot find {key}={config[key]} ({error}). Use module:name.") from error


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

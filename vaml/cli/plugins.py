"""The user's own code, named on the command line."""

import pkgutil
import re
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from vaml.cli.options import Config
from vaml.errors import VamlError

CODE_OPTIONS = ("plugins", "reward", "critic")


def names_module(env_id: object) -> bool:
    """Whether making this environment imports a module of the id's choosing, other than shimmy."""
    return ":" in str(env_id) and not re.fullmatch(r"shimmy:dm_control/[\w.-]+", str(env_id))


def search_working_folder() -> None:
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))


def import_plugins(config: Config) -> None:
    """Import `plugins`. If the options name any code, the working folder is searched for it too."""
    named = any(map(config.get, (*CODE_OPTIONS, "policy"))) or names_module(config["env"]["id"])
    if named or config["env"].get("wrappers"):
        search_working_folder()
    plugins = config.get("plugins") or []
    for module in plugins if isinstance(plugins, list) else [plugins]:
        try:
            import_module(str(module))
        except ImportError as error:
            raise VamlError(f"Cannot import the plugin {module}: {error}.") from error


def user_function(config: Config, key: str) -> Any:
    """The object that an option names as `module:name`, or None."""
    if config.get(key) is None:
        return None
    try:
        function = pkgutil.resolve_name(config[key])
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise VamlError(f"Cannot find {key}={config[key]} ({error}). Use module:name.") from error
    if not callable(function):
        raise VamlError(f"{key}={config[key]} is not a function. Use module:name.")
    return function

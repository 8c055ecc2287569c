"""The user's own code, named on the command line."""

import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import Any

from vaml.cli.options import Config
from vaml.errors import VamlError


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

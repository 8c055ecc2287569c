"""The Lightning loggers of a training run.

A run stores only their names. Their options may hold keys, and must not decide what it imports.
"""

import functools
import inspect
from pathlib import Path
from typing import Any

import yaml

from vaml.cli.main import config_directory
from vaml.cli.options import Config
from vaml.cli.plugins import search_working_folder, user_function
from vaml.errors import VamlError


def names_of(loggers: Config) -> list[str]:
    """What a run stores: a shipped logger's name, or a note that the user must give it again."""
    return [
        name if options == _shipped().get(name) else f"{name} with options of your own"
        for name, options in loggers.items()
    ]


def stored_loggers(out: Path, names: Any) -> Config:
    """The loggers with which a run resumes when the command names none."""
    names = list(map(str, names if isinstance(names, list | dict) else [names]))
    if foreign := [name for name in names if name not in _shipped()]:
        raise VamlError(
            f"{out} began with the logger {foreign[0]!r}, and a stored run may not import code. "
            "Give the logger again, or another such as logger=tensorboard."
        )
    return {name: _shipped()[name] for name in names}


def build_logger(name: str, options: Any, out: Path) -> Any:
    from lightning.fabric.loggers import Logger

    if not (isinstance(options, dict) and options.get("_target_")):
        raise VamlError(
            f"logger.{name} names no class. Choose a logger with logger=NAME, or add "
            "+logger.NAME._target_=lightning.pytorch.loggers.CLASS."
        )
    if not str(options["_target_"]).startswith("lightning."):
        search_working_folder()
    options, key = dict(options), f"logger.{name}._target_"
    kind = user_function({key: options.pop("_target_")}, key)
    if not (isinstance(kind, type) and issubclass(kind, Logger)):
        raise VamlError(f"{key} is not a class of Lightning loggers. Name one of those.")
    folder = {"save_dir": str(out)} if "save_dir" in inspect.signature(kind).parameters else {}
    try:
        return kind(**folder | options)
    except (ImportError, TypeError, ValueError) as error:
        raise VamlError(f"Cannot make the logger {name}: {error}") from error


@functools.cache
def _shipped() -> Config:
    files = [yaml.safe_load(path.read_bytes()) for path in config_directory().glob("logger/*.yaml")]
    return {name: options for loggers in files for name, options in loggers.items()}

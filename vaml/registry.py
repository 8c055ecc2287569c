"""The closed table through which configs and saved models name code.

A file can only pick from what Python code has registered, so opening one never imports anything.
"""

import functools
import inspect
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from vaml.errors import VamlError

_ENTRIES: dict[str, dict[str, Callable[..., Any]]] = defaultdict(dict)
_NAMES: dict[Callable[..., Any], tuple[str, str]] = {}


class Unregistered(VamlError):
    """A name that no imported code has registered."""


def register[Entry: Callable[..., Any]](kind: str, name: str) -> Callable[[Entry], Entry]:
    """Name a class or function. Instances of a class keep their constructor's `arguments`."""

    def decorate(entry: Entry) -> Entry:
        if isinstance(entry, type):
            _record_arguments(entry)
        _ENTRIES[kind][name] = entry
        _NAMES[entry] = (kind, name)
        return entry

    return decorate


def lookup(kind: str, name: str) -> Callable[..., Any]:
    if name not in _ENTRIES[kind]:
        raise Unregistered(
            f"There is no {kind} named {name!r}; choose from {', '.join(names(kind))}. If it is "
            "your own, import the module that registers it first (command line: plugins=[module])."
        )
    return _ENTRIES[kind][name]


def names(kind: str) -> list[str]:
    return sorted(_ENTRIES[kind])


def name_of(instance: object) -> tuple[str, str] | None:
    """The kind and name of an instance's class, if that is registered."""
    return _NAMES.get(type(instance))


def _record_arguments(cls: Any) -> None:
    construct = cls.__init__
    signature = inspect.signature(construct)

    @functools.wraps(construct)
    def recording(self: Any, *args: Any, **kwargs: Any) -> None:
        construct(self, *args, **kwargs)
        bound = signature.bind(self, *args, **kwargs)
        bound.apply_defaults()  # So that a change of default leaves saved models alone.
        self.arguments = dict(list(bound.arguments.items())[1:])
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                self.arguments.update(self.arguments.pop(parameter.name))

    cls.__init__ = recording

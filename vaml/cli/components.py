"""Building a registered component from its options."""

from collections.abc import Mapping
from inspect import Parameter, signature
from typing import Any

from vaml import registry
from vaml.cli.options import Config, check_options
from vaml.errors import VamlError


def parameters_of(kind: str, name: str) -> Mapping[str, Parameter]:
    return signature(registry.lookup(kind, name)).parameters


def construct(kind: str, options: Config, *arguments: Any) -> Any:
    options = dict(options)
    constructor = registry.lookup(kind, options.pop("name"))
    try:
        return constructor(*arguments, **check_options(constructor, kind, options))
    except TypeError as error:
        raise VamlError(f"A {kind} option is wrong: {error}. See `vaml train --help`.") from error

"""The one error that bad input raises."""

from importlib import import_module
from numbers import Real
from types import ModuleType


class VamlError(ValueError):
    """Input that cannot work. The message names the cause and the remedy."""


def require(module: str, extra: str) -> ModuleType:
    """Import an optional package, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        raise VamlError(f"{module} is not installed. {install_hint(extra)}") from error


def install_hint(extra: str) -> str:
    also = " && pip install --no-deps dm-control" if extra == "control" else ""
    return f'In your clone of vaml, run: pip install ".[{extra}]"{also}'


def check_positive(**options: float) -> None:
    for name, value in options.items():
        if not (isinstance(value, Real) and value > 0):
            raise VamlError(f"{name} must be a positive number, not {value!r}.")


def check_limit(what: str, size: int, most: int, remedy: str) -> None:
    if size > most:
        raise VamlError(f"{what} is {size:,}, and the limit is {most:,}. {remedy}")


def check_discount(gamma: float, allow_one: bool = False) -> None:
    if not (0 <= gamma < 1 or (allow_one and gamma == 1)):
        raise VamlError(f"gamma must be in [0, 1{']' if allow_one else ')'}, not {gamma}.")

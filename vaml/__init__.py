"""Value-aware model learning, planning and return distributions."""

from importlib import import_module
from typing import Any

# Resolved on first use, so that `vaml --help` does not wait for torch.
_HOMES = {
    "Agent": "vaml.agent",
    "Codec": "vaml.spaces",
    "Dyna": "vaml.dyna.callback",
    "ModelEnv": "vaml.envs",
    "ModelReplay": "vaml.dyna",
    "ModelVectorEnv": "vaml.envs",
    "Transitions": "vaml.data",
    "VamlError": "vaml.errors",
    "World": "vaml.models",
    "compare": "vaml.offline.comparison",
    "fit_returns": "vaml.maxent",
    "load_agent": "vaml.agent",
    "load_returns": "vaml.maxent",
    "load_world": "vaml.models",
    "read_episodes": "vaml.data",
    "register": "vaml.registry",
}
__all__ = [name for name in _HOMES if name != "Dyna"]  # Which needs the sb3 extra.


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'vaml' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__

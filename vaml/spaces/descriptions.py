"""The supported spaces as JSON values, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vaml.errors import VamlError


def describe_space(space: Any) -> dict[str, Any]:
    """A space as JSON values. Dict keys keep their order."""
    match space:
        case spaces.Dict():
            return {"Dict": [[key, describe_space(part)] for key, part in space.items()]}
        case spaces.Tuple():
            return {"Tuple": [describe_space(part) for part in space]}
        case spaces.Box():
            # As text, since JSON has no infinity.
            bounds = [
                np.asarray(bound + 0).astype(str).tolist() for bound in (space.low, space.high)
            ]
            return {"Box": [*bounds, str(space.dtype)]}
        case spaces.Discrete():
            return {"Discrete": [int(space.n), int(space.start)]}
        case spaces.MultiDiscrete():
            return {"MultiDiscrete": [space.nvec.tolist(), space.start.tolist(), str(space.dtype)]}
        case spaces.MultiBinary():
            return {"MultiBinary": np.asarray(space.n).tolist()}
    raise unsupported(space)


def build_space(description: dict[str, Any]) -> Space:
    """The inverse of `describe_space`."""
    match description:
        case {"Dict": parts}:
            return spaces.Dict([(key, build_space(part)) for key, part in parts])
        case {"Tuple": parts}:
            return spaces.Tuple([build_space(part) for part in parts])
        case {"Box": [low, high, dtype]}:
            low, high = (np.array(bound, np.float64).astype(dtype) for bound in (low, high))
            return spaces.Box(low, high, dtype=dtype)
        case {"Discrete": [count, start]}:
            return spaces.Discrete(count, start=start)
        case {"MultiDiscrete": [counts, start, dtype]}:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case {"MultiBinary": shape}:
            return spaces.MultiBinary(shape)
    raise VamlError(f"{description} does not describe a space; the file is damaged.")


def unsupported(space: Space) -> VamlError:
    return VamlError(
        f"The space {space} is not supported. Wrap the environment to use Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
    )

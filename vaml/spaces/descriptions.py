"""The supported spaces as JSON values, and back."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vaml.errors import VamlError
from vaml.spaces.latent import Latent
from vaml.spaces.logged import Categories, Labels, Record
from vaml.spaces.pictures import is_picture


def describe_space(space: Any) -> dict[str, Any]:
    """A space as JSON values. Dict keys keep their order."""
    match space:
        case spaces.Dict():
            return {"Dict": [[key, describe_space(part)] for key, part in space.items()]}
        case spaces.Tuple():
            return {"Tuple": [describe_space(part) for part in space]}
        case Record():
            return {"Record": [[name, describe_space(part)] for name, part in space.parts.items()]}
        case Labels():
            return {"Labels": list(space.values)}
        case Categories():
            return {"Categories": list(space.values)}
        case Latent():
            return {"Latent": space.shape[0]}
        case spaces.Box() if is_picture(space) and _is_uniform(space):
            cell = spaces.Box(space.low.ravel()[:1], space.high.ravel()[:1], dtype=space.dtype)
            return {"Tiled": [describe_space(cell), list(space.shape)]}
        case spaces.Box():  # As text, since JSON has no infinity.
            low = np.where(space.bounded_below, np.asarray(space.low + 0).astype(str), "-inf")
            high = np.where(space.bounded_above, np.asarray(space.high + 0).astype(str), "inf")
            return {"Box": [low.tolist(), high.tolist(), str(space.dtype)]}
        case spaces.Discrete():
            dtype = [] if space.dtype == np.int64 else [str(space.dtype)]
            return {"Discrete": [int(space.n), int(space.start), *dtype]}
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
        case {"Record": parts}:
            return Record({name: build_space(part) for name, part in parts})
        case {"Labels": values}:
            return Labels(values)
        case {"Categories": values}:
            return Categories(values)
        case {"Tiled": [description, shape]}:
            cell: Any = build_space(description)
            return spaces.Box(np.full(shape, cell.low), np.full(shape, cell.high), dtype=cell.dtype)
        case {"Latent": size}:
            return Latent(size)
        case {"Box": [low, high, dtype]} if np.dtype(dtype).kind == "i":
            return _integer_box(np.array(low), np.array(high), dtype)
        case {"Box": [low, high, dtype]}:
            exact = np.uint64 if np.dtype(dtype).kind == "u" else np.float64
            low, high = (np.array(bound).astype(exact).astype(dtype) for bound in (low, high))
            return spaces.Box(low, high, dtype=dtype)
        case {"Discrete": [count, start]}:
            return spaces.Discrete(count, start=start)
        case {"Discrete": [count, start, dtype]}:
            return spaces.Discrete(count, start=start, dtype=dtype)
        case {"MultiDiscrete": [counts, start, dtype]}:
            return spaces.MultiDiscrete(counts, dtype, start=start)
        case {"MultiBinary": shape}:
            return spaces.MultiBinary(shape)
    raise VamlError(f"{description} does not describe a space; the file is damaged.")


def text_keys(space: Space) -> list[str]:
    """The keys of a Dict's text parts, provided that it has others."""
    parts = space.spaces if isinstance(space, spaces.Dict) else {}
    keys = [key for key, part in parts.items() if np.dtype(part.dtype).kind in "US"]
    return keys if len(keys) < len(parts) else []


def unsupported(space: Space) -> VamlError:
    return VamlError(
        f"The space {space} is not supported. Wrap the environment to use Box, Discrete, "
        "MultiDiscrete or MultiBinary, or a Dict or Tuple of those."
    )


def _is_uniform(box: spaces.Box) -> bool:
    is_plain = box.dtype is not None and (box.dtype.kind == "f" or box.is_bounded())
    return is_plain and all((bound == bound.flat[0]).all() for bound in (box.low, box.high))


def _integer_box(low: np.ndarray, high: np.ndarray, dtype: Any) -> spaces.Box:
    """Gymnasium keeps an infinite bound as the type's limit, which a float cannot hold exactly."""
    below, above, limits = low != "-inf", high != "inf", np.iinfo(dtype)
    low, high = np.where(below, low, str(limits.min)), np.where(above, high, str(limits.max))
    box = spaces.Box(low.astype(dtype), high.astype(dtype), dtype=dtype)
    box.bounded_below, box.bounded_above = below, above
    return box

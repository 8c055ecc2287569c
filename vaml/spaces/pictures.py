"""Which parts of an observation are pictures, and where their channels are."""

from typing import Any

import numpy as np
from gymnasium import spaces

_LEAST_SIDE = 5


def is_picture(space: Any) -> bool:
    """Whether a space is a grid of at least 5 × 5, with channels or else of bytes or flags."""
    if not isinstance(space, spaces.Box | spaces.MultiBinary) or len(space.shape) not in (2, 3, 4):
        return False
    is_bytes = space.dtype in (np.uint8, np.int8, np.bool_)
    sides = [space.shape[axis] for axis in picture_axes(space.shape)[:2]]
    return min(sides) >= _LEAST_SIDE and (is_bytes or len(space.shape) > 2)


def has_picture(space: Any) -> bool:
    """Whether a space, or any part of it, is a picture."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return any(map(has_picture, space.values() if isinstance(space, spaces.Dict) else space))
    return is_picture(space)


def picture_axes(shape: tuple[int, ...]) -> list[int]:
    """The axes of height and width, then those of channels. A fourth axis in front is a stack."""
    if len(shape) == 2:
        return [0, 1]
    first, middle, last = shape[-3:]
    channels_first = first != middle and (middle == last or first < last)
    height = len(shape) - 3 + channels_first
    return [height, height + 1, *(a for a in range(len(shape)) if a not in (height, height + 1))]

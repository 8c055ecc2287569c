"""The space that logged arrays suggest, and logged arrays in the shape that a space expects."""

import math

import numpy as np
from gymnasium import Space, spaces

from vaml.data.arrays import Batch
from vaml.errors import VamlError

# Integers that span more values than this are measurements, not categories.
MAX_CATEGORIES = 1024


def infer_space(*batches: Batch, bounded: bool) -> Space:
    """A space that contains `batches`. A Box is tight around them if `bounded`, else infinite."""
    first = batches[0]
    if isinstance(first, dict):
        parts = [infer_space(*(b[key] for b in batches), bounded=bounded) for key in first]
        return spaces.Dict(list(zip(first, parts, strict=True)))
    if isinstance(first, tuple):
        return spaces.Tuple(infer_space(*p, bounded=bounded) for p in zip(*batches, strict=True))
    low = np.min([batch.min(0) for batch in batches], 0).astype(np.float64)
    high = np.max([batch.max(0) for batch in batches], 0).astype(np.float64)
    counts = high - low + 1
    if first.dtype.kind != "f" and counts.sum() <= MAX_CATEGORIES:
        if first.ndim == 1:
            return spaces.Discrete(int(counts), start=int(low))
        return spaces.MultiDiscrete(counts.astype(np.int64), start=low.astype(np.int64))
    if bounded:
        return spaces.Box(np.array(low, np.float32, ndmin=1), np.array(high, np.float32, ndmin=1))
    return spaces.Box(-np.inf, np.inf, first.shape[1:] or (1,), np.float32)


def conform(batch: Batch, space: Space) -> Batch:
    """Give flat rows the shape of `space`: files keep a Discrete as `[N, 1]`, a matrix as a row."""
    match space, batch:
        case spaces.Dict(), dict() if set(batch) == set(space.keys()):
            return {key: conform(batch[key], part) for key, part in space.items()}
        case spaces.Tuple(), tuple() if len(batch) == len(space):
            return tuple(map(conform, batch, space))
        case _, np.ndarray() if space.shape is not None:
            flat = batch.ndim <= 2 and math.prod(batch.shape[1:]) == math.prod(space.shape)
            return batch.reshape(len(batch), *space.shape) if flat else batch
    found = f"the keys {list(batch)}" if isinstance(batch, dict) else f"a {type(batch).__name__}"
    raise VamlError(f"Expected a batch for {space}, got {found}.")

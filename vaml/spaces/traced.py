"""A `Codec`'s `encode` and `decode` on tensors, in operations that `torch.export` can follow."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from gymnasium import Space, spaces
from torch import Tensor

from vaml.spaces.codec import Codec
from vaml.spaces.logged import Categories, Record, categories_of


def encode(space: Space, batch: Any, like: Tensor) -> Tensor:
    """A batch of N elements as rows `[N, size]`, with the dtype of `like`."""
    leaves = sorted(_leaves(space, batch), key=lambda leaf: not isinstance(leaf[0], spaces.Box))
    return torch.cat([_encode_leaf(*leaf, like) for leaf in leaves], -1)


def decode(codec: Codec, rows: Tensor) -> Tensor:
    """Rows `[N, size]` of an action space as a batch that it contains."""
    space: Any = codec.space
    dtype = torch.from_numpy(np.zeros(0, space.dtype)).dtype
    if codec.finite:
        values = [_constant(categories_of(part), rows) for part in _discrete_parts(space)]
        rows = torch.stack([x[i] for x, i in zip(values, rows.long().unbind(-1), strict=True)], -1)
    else:
        rows = (rows if dtype.is_floating_point else rows.round()).to(dtype)
        rows = rows.clamp(_constant(space.low.ravel(), rows), _constant(space.high.ravel(), rows))
    return rows.to(dtype).reshape(-1, *space.shape)


def refuse_unless(valid: Tensor, rows: Tensor) -> Tensor:
    """`rows`, but an index error in any runtime where an entry of `valid` is false."""
    return rows + rows.new_zeros(1)[(~valid).long()]


def _leaves(space: Space, batch: Any) -> Iterator[tuple[Any, Tensor]]:
    match space:
        case spaces.Dict():
            parts = [(part, batch[key]) for key, part in space.items()]
        case spaces.Tuple():
            parts = list(zip(space, batch, strict=True))
        case Record():
            parts = list(zip(space.parts.values(), batch.unbind(-1), strict=True))
        case _:
            yield space, batch[..., None].flatten(1)
            return
    for part in parts:
        yield from _leaves(*part)


def _encode_leaf(space: Any, values: Tensor, like: Tensor) -> Tensor:
    if isinstance(space, spaces.Box):
        rows = values.type_as(like)
        return refuse_unless(rows.isfinite().all(-1, keepdim=True), rows)
    if isinstance(space, Categories):
        known = _constant(categories_of(space), like)
        known = known.type_as(like) if known.is_floating_point() else known
        matches = values.type_as(known) == known
        index = matches.int().argmax(-1, keepdim=True).type_as(like)
        return refuse_unless(matches.any(-1, keepdim=True), index)
    index = (values - _constant(np.ravel(getattr(space, "start", 0)), like).long()).type_as(like)
    counts = like.new_tensor(Codec(space).categories)
    return refuse_unless((index >= 0) & (index < counts) & (index == index.floor()), index)


def _discrete_parts(space: Any) -> list[Any]:
    if isinstance(space, spaces.MultiDiscrete):
        pairs = zip(space.nvec.flat, space.start.flat, strict=True)
        return [spaces.Discrete(count, start=start) for count, start in pairs]
    return list(space.parts.values()) if isinstance(space, Record) else [space]


def _constant(array: np.ndarray, beside: Tensor) -> Tensor:
    return torch.tensor(array, device=beside.device)

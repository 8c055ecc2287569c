"""Action masks as rows: one flag for each value of each discrete part, `[..., M]`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaml.errors import VamlError
from vaml.spaces.codec import Codec
from vaml.spaces.logged import has_labels


def flat_mask(mask: Any) -> np.ndarray:
    """A copy of one mask as flags `[M]`. Gymnasium gives a MultiDiscrete's as a tuple of parts."""
    return np.hstack(mask if isinstance(mask, tuple | list) else [np.ravel(mask)]) != 0


def encode_masks(masks: Any, actions: Codec) -> Tensor:
    """A batch of flat masks as `[N, M]`.

    Where the actions are only some of 0, 1, 2, …, as a log's may be, there can be a flag for each
    of those numbers.
    """
    if not actions.finite:
        raise VamlError(f"An action mask needs discrete actions, not {actions.space}.")
    rows, size = np.asarray(masks) != 0, sum(actions.categories)
    if actions.size == 1 and rows.shape[1] > size and not has_labels(actions.space):
        values = np.ravel(actions.decode(actions.enumerate()))
        if np.isin(values, np.arange(rows.shape[1])).all():
            rows = rows[:, values.astype(int)]
    if rows.shape[1] != size:
        raise VamlError(
            f"An action mask for {actions.space} needs {size} flags, one for each value of each "
            f"part, not {rows.shape[1]}."
        )
    return torch.from_numpy(rows)


def check_open(masks: Tensor, actions: Codec) -> None:
    if not all(part.any(-1).all() for part in masks.split(actions.categories, -1)):
        raise VamlError(
            f"An action mask allows none of the actions {actions.space}. Allow one, or end the "
            "episode there."
        )


def permits(masks: Tensor | None, taken: Tensor, actions: Codec) -> Tensor:
    """Whether masks `[..., M]` allow actions `[..., A]`, `[...]`. The two broadcast."""
    return (nearest_allowed(masks, taken, actions) == taken).all(-1)


def nearest_allowed(masks: Tensor | None, taken: Tensor, actions: Codec) -> Tensor:
    """Actions `[..., A]`, with each masked part moved to its nearest allowed value."""
    if masks is None:
        return taken
    parts = zip(masks.split(actions.categories, -1), taken.split(1, -1), strict=True)
    distances = (
        (torch.arange(mask.shape[-1]).to(value) - value).abs().where(mask, torch.inf)
        for mask, value in parts
    )
    return torch.stack([distance.argmin(-1) for distance in distances], -1).to(taken)

"""Action masks as rows: one flag for each value of each discrete part, `[..., M]`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaml.errors import VamlError
from vaml.spaces.codec import Codec


def flat_mask(mask: Any) -> np.ndarray:
    """A copy of one mask as flags `[M]`. Gymnasium gives a MultiDiscrete's as a tuple of parts."""
    return np.hstack(mask if isinstance(mask, tuple | list) else [np.ravel(mask)]) != 0


def encode_masks(masks: Any, actions: Codec) -> Tensor:
    """Check a batch of flat masks, `[N, M]`."""
    if not actions.finite:
        raise VamlError(f"An action mask needs discrete actions, not {actions.space}.")
    rows, size = torch.as_tensor(np.asarray(masks)) != 0, sum(actions.categories)
    if rows.shape[1:] != (size,):
        raise VamlError(
            f"An action mask for {actions.space} needs {size} flags, one for each value of each "
            f"part, not {list(rows.shape[1:])}."
        )
    if not all(part.any(-1).all() for part in rows.split(actions.categories, -1)):
        raise VamlError("An action mask allows no action. Allow one, or end the episode there.")
    return rows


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

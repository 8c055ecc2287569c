"""The action masks of stored steps. One without any flag set says that its step had none."""

import numpy as np
import torch
from torch import Tensor

from vaml.errors import VamlError

_MOST = 32_768  # Enough steps to learn the masks from.


class MaskLog:
    """Masks `[N, M]` by the row of their step."""

    def __init__(self) -> None:
        self._pieces: list[tuple[Tensor, Tensor]] = []

    def __bool__(self) -> bool:
        return bool(self._pieces)

    def add(self, first: int, masks: Tensor | None) -> None:
        if masks is not None and len(given := masks.any(-1).nonzero()[:, 0]):
            self._pieces.append((first + given, masks[given]))

    def summary(self) -> tuple[Tensor, Tensor]:
        """Evenly spaced rows, and their masks."""
        rows, masks = map(torch.cat, zip(*self._pieces, strict=True))
        self._pieces, stride = [(rows, masks)], 1 + len(rows) // _MOST
        return rows[::stride], masks[::stride]


def join_masks(pieces: list[np.ndarray | None], lengths: list[int]) -> np.ndarray | None:
    """The masks of consecutive stretches of steps, of which some or all may have none."""
    widths = {piece.shape[1] for piece in pieces if piece is not None}
    if len(widths) > 1:
        raise VamlError(f"Action masks have {sorted(widths)} flags. Give them all the same size.")
    if not widths:
        return None
    pairs = zip(pieces, lengths, strict=True)
    return np.concatenate([np.zeros((n, *widths), bool) if x is None else x for x, n in pairs])

"""The space of learned states."""

import numpy as np
from gymnasium import spaces


class Latent(spaces.Box):
    """Vectors with mean 0 and variance 1 over their coordinates, as LayerNorm gives them.

    A model on this space normalises its predictions, and the default loss anchors it firmly.
    """

    def __init__(self, size: int) -> None:
        super().__init__(-(size**0.5), size**0.5, (size,), np.float32)

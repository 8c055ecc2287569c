"""Real observations for simulations to begin at."""

import torch
from torch import Tensor, nn

from vaml.data import Transitions
from vaml.spaces import Codec

_STARTS, _VISITS = 1024, 4096
_MOST_NUMBERS = 2**22


class Origins(nn.Module):
    starts: Tensor  # First observations of episodes, and
    visits: Tensor  # observations from anywhere in them.

    def __init__(self, observations: Codec, few: bool = False) -> None:
        """With `few`, wide rows are thinned out to about 16 MB."""
        super().__init__()
        share = min(1, _MOST_NUMBERS / (_STARTS + _VISITS) / observations.size) if few else 1
        starts, visits = (max(round(share * count), 8) for count in (_STARTS, _VISITS))
        self.register_buffer("starts", torch.zeros(starts, observations.size))
        self.register_buffer("visits", torch.zeros(visits, observations.size))

    def fill(self, data: Transitions) -> None:
        """Take evenly spaced rows of the data."""
        for kept, rows in [(self.starts, data.states[data.starts]), (self.visits, data.states)]:
            kept.copy_(rows[torch.arange(len(kept)) * len(rows) // len(kept)])

"""Real observations for simulations to begin at."""

import torch
from torch import Tensor, nn

from vaml.data import Transitions
from vaml.spaces import Codec

_STARTS, _VISITS = 1024, 4096


class Origins(nn.Module):
    starts: Tensor  # First observations of episodes, and
    visits: Tensor  # observations from anywhere in them.

    def __init__(self, observations: Codec) -> None:
        super().__init__()
        self.register_buffer("starts", torch.zeros(_STARTS, observations.size))
        self.register_buffer("visits", torch.zeros(_VISITS, observations.size))

    def fill(self, data: Transitions) -> None:
        """Take evenly spaced rows of the data."""
        for kept, rows in [(self.starts, data.states[data.starts]), (self.visits, data.states)]:
            kept.copy_(rows[torch.arange(len(kept)) * len(rows) // len(kept)])

"""Batches for the losses that need more than one next state."""

from typing import NamedTuple

import torch
from torch import Tensor

from vaml.data.transitions import Transitions
from vaml.distributions import Finite
from vaml.errors import VamlError
from vaml.spaces import Codec


class Successors(NamedTuple):
    """Pairs of state and action whose next-state distribution is known, or was drawn repeatedly."""

    states: Tensor  # [B, D]
    actions: Tensor  # [B, A]
    distribution: Finite  # batch shape [B]
    draws: Tensor  # [B]: the draws behind each distribution; infinite where it is known

    @staticmethod
    def repeated(data: Transitions, codec: Codec, least: int = 2) -> Successors:
        """The observed successors of the pairs that `data` continues from `least` times or more."""
        if not codec.finite:
            raise VamlError(
                "Repeated next-state draws need finite observations, since no continuous state "
                "comes up twice. Use loss=vaml, which is right on single draws."
            )
        data = data.take(~data.terminated)
        pairs, pair_of, draws = torch.cat([data.states, data.actions], -1).unique(
            dim=0, return_inverse=True, return_counts=True
        )
        counts = pairs.new_zeros(len(pairs), codec.count)
        counts.index_put_((pair_of, codec.index(data.next_states)), counts.new_ones(()), True)
        kept = draws >= least
        if not kept.any():
            raise VamlError(
                f"No state and action comes up {least} times in this data, so it lacks repeated "
                "next-state draws. Collect more, or use loss=vaml, which is right on single draws."
            )
        states, actions = pairs[kept].tensor_split([codec.size], -1)
        distribution = Finite(counts[kept].log(), codec, codec.enumerate().to(pairs))
        return Successors(states, actions, distribution, draws[kept].to(pairs))

    def take(self, rows: Tensor) -> Successors:
        distribution = Finite(
            self.distribution.logits[rows], self.distribution.codec, self.distribution.states
        )
        return Successors(self.states[rows], self.actions[rows], distribution, self.draws[rows])

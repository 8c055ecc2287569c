"""Reward and continuation, learned from state and action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.networks import Network
from vaml.scales import Scale, upper_spread
from vaml.spaces import Codec


class Outcome(NamedTuple):
    """What a step brings besides the next state. Each is `[...]`."""

    reward: Tensor  # given that the episode goes on
    final_reward: Tensor  # given that the step terminates it
    continuation: Tensor  # the probability that it goes on

    @property
    def mean_reward(self) -> Tensor:
        return torch.lerp(self.final_reward, self.reward, self.continuation)


class Heads(nn.Module):
    """One network from (x, a) to an `Outcome`.

    It does not read x', because a value-aware model's samples need not be realistic states.
    """

    terminates: Tensor

    def __init__(self, states: Codec, actions: Codec, width: int, sparsity: float) -> None:
        super().__init__()
        self.network = Network([states, actions], 3, width, sparsity=sparsity)
        self.scale, self.final_scale = Scale(), Scale()
        self.register_buffer("terminates", torch.tensor(1.0))

    def calibrate(self, data: Transitions) -> None:
        self.network.calibrate(data.states, data.actions)
        # Until an episode has terminated, no simulated one may.
        self.terminates.fill_(data.terminated.any())
        for scale, rows in [(self.scale, ~data.terminated), (self.final_scale, data.terminated)]:
            if rows.any():
                scale.aim(upper_spread(data.rewards[rows]))

    def forward(self, states: Tensor, actions: Tensor) -> Outcome:
        reward, final_reward, end_logit = self.network(states, actions).unbind(-1)
        continuation = 1 - self.terminates * end_logit.sigmoid()
        return Outcome(self.scale(reward), self.final_scale(final_reward), continuation)

    def loss(self, batch: Transitions, final_only: bool = False) -> Tensor:
        """Squared error of the scaled reward, plus cross-entropy of termination, `[B]`."""
        reward, final_reward, end_logit = self.network(batch.states, batch.actions).unbind(-1)
        going_on = 0.0 if final_only else self.scale.loss(reward, batch.rewards)
        error = self.final_scale.loss(final_reward, batch.rewards).where(batch.terminated, going_on)
        return error + functional.binary_cross_entropy_with_logits(
            end_logit, batch.terminated.to(end_logit), reduction="none"
        )

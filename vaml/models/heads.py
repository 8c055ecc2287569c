"""Reward and continuation, learned from state and action."""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.networks import Network, spread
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

    centre: Tensor
    unit: Tensor
    terminates: Tensor

    def __init__(self, states: Codec, actions: Codec, width: int, sparsity: float) -> None:
        super().__init__()
        self.network = Network([states, actions], 3, width, sparsity=sparsity)
        self.register_buffer("centre", torch.zeros(2))
        self.register_buffer("unit", torch.ones(2))
        self.register_buffer("terminates", torch.tensor(1.0))

    def calibrate(self, data: Transitions) -> None:
        self.network.calibrate(data.states, data.actions)
        # Until an episode has terminated, no simulated one may.
        self.terminates.fill_(data.terminated.any())
        for kind, rows in enumerate([~data.terminated, data.terminated]):
            if rows.any():
                self.centre[kind] = data.rewards[rows].mean()
                self.unit[kind] = spread(data.rewards[rows], fallback=0.0)

    def forward(self, states: Tensor, actions: Tensor) -> Outcome:
        rewards, end_logit = self.network(states, actions).split([2, 1], -1)
        reward, final_reward = torch.addcmul(self.centre, rewards, self.unit).unbind(-1)
        return Outcome(reward, final_reward, 1 - self.terminates * end_logit[..., 0].sigmoid())

    def loss(self, batch: Transitions, final_only: bool = False) -> Tensor:
        """Squared error of the standardised reward, plus cross-entropy of termination, `[B]`."""
        reward, final_reward, end_logit = self.network(batch.states, batch.actions).unbind(-1)
        kind = batch.terminated.long()
        unit = self.unit[kind]
        target = ((batch.rewards - self.centre[kind]) / unit).where(unit > 0, 0.0)
        error = final_reward.where(batch.terminated, target if final_only else reward) - target
        ending = functional.binary_cross_entropy_with_logits(
            end_logit, batch.terminated.to(end_logit), reduction="none"
        )
        return torch.addcmul(ending, error, error)

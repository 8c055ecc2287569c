"""A model-free baseline with our networks, lasso, scales, exploration and schedule.

It is soft actor-critic: Q is fitted to real steps, where `fvi` fits V to the model's.
Use it with `'plugins=[scripts.control.model_free]' planner=fvi planner.name=model_free`.
"""

from typing import Any

import torch
from torch import Tensor

import vaml
from vaml.networks import Averaged, Network
from vaml.planners import FittedValueIteration


@vaml.register("planner", "model_free")
class ModelFree(FittedValueIteration):
    def __init__(self, states: vaml.Codec, actions: vaml.Codec, **options: Any) -> None:
        super().__init__(states, actions, **options)
        like = self.value.network
        width, sparsity = like.online.first.shape[-1], like.online.sparsity
        network = Network([states, actions], 1, width, sparsity=sparsity, layer_norm=True)
        self.critic = Averaged(network, like.rate)

    def prepare(self, world: vaml.World, data: vaml.Transitions) -> None:
        super().prepare(world, data)
        self.critic.calibrate(data.states, data.actions)

    def update(self, world: vaml.World, batch: vaml.Transitions) -> Tensor:
        scale = self.value.scale
        outputs = self.critic.online(batch.states, batch.actions)[:, 0]
        slope = scale.slope(outputs)
        actions, log_probs = self._sample(self.policy.online(batch.next_states))
        bonus = -self.log_temperature.exp() * slope * (log_probs + self.entropy)
        following = scale(self.critic.average(batch.next_states, actions)[:, 0]) + bonus
        targets = torch.addcmul(
            batch.rewards, ~batch.terminated, following.detach(), value=self.gamma
        )
        loss = ((scale.centre - following) / slope).mean()
        return loss + self._value_loss(outputs, targets, -log_probs.detach().mean())

"""The fitted value iteration that format 1 saved. It acts as it did, and no longer learns."""

import torch
from torch import Tensor, nn

from vaml.models import World
from vaml.networks import Network
from vaml.planners.base import Planner
from vaml.planners.enumeration import best_actions
from vaml.planners.values import beside_value
from vaml.registry import register
from vaml.spaces import Codec


class BoundedValue(nn.Module):
    """V(x) = low + (high - low)·sigmoid(2·network(x))."""

    bounds: Tensor

    def __init__(self, states: Codec, width: int) -> None:
        super().__init__()
        self.network = Network([states], 1, width)
        self.register_buffer("bounds", torch.zeros(2))

    def forward(self, states: Tensor) -> Tensor:
        return torch.lerp(self.bounds[0], self.bounds[1], (2 * self.network(states)).sigmoid())

    def features(self, states: Tensor) -> Tensor:
        return beside_value(self.network.hidden(states), self.network.last)


@register("planner", "fvi_format_1")
class Format1Planner(Planner):
    stateless = True

    def __init__(self, states: Codec, actions: Codec, gamma: float, width: int) -> None:
        super().__init__(states, actions, gamma)
        self.value = BoundedValue(states, width)
        self.features = self.value.features
        self.actor = None if actions.finite else Network([states], actions.size, width)
        self.requires_grad_(False)

    def act(self, world: World, states: Tensor) -> Tensor:
        if self.actor is None:
            return best_actions(self.score(world, states, self.noise), self.actions, states)
        return self.from_unit(self.actor(states).clamp(-1, 1))

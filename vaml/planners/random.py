"""No planning, for those who want only the world."""

import torch
from torch import Tensor

from vaml.models import World
from vaml.planners.base import Planner
from vaml.registry import register
from vaml.spaces import Codec


@register("planner", "random")
class RandomPolicy(Planner):
    """Acts at random and has no value, so a value-aware loss needs features or a critic."""

    def __init__(self, states: Codec, actions: Codec) -> None:
        super().__init__(states, actions, gamma=0.0)

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.from_unit(2 * torch.rand(len(states), self.actions.size).to(states) - 1)

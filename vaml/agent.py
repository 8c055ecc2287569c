"""A world and a planner, acting in the environment's own spaces."""

from pathlib import Path
from typing import Any

import torch
from torch import nn

from vaml import storage
from vaml.models import World, load_world
from vaml.planners import Planner
from vaml.registry import Unregistered


class Agent(nn.Module):
    def __init__(self, world: World, planner: Planner) -> None:
        super().__init__()
        self.world, self.planner = world, planner

    def act(self, observation: Any) -> Any:
        """The action for one observation."""
        return self.act_many([observation])[0]

    @torch.no_grad()
    def act_many(self, observations: list[Any]) -> list[Any]:
        """An action for each observation in a list."""
        states, actions = self.world.states, self.world.actions
        rows = states.encode(states.stack(observations)).to(self.world.device)
        batch = actions.decode(self.planner.act(self.world, rows))
        return [actions.element(batch, row) for row in range(len(observations))]

    def reset(self) -> None:
        """Call between episodes, so that a predictive planner drops its last plan."""
        self.planner.reset()

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self.world, planner=self.planner)


def load_agent(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> Agent:
    """Open a saved agent. Pass `reward=` again if it was trained with your own."""
    world = load_world(directory, **given)
    try:
        planner = storage.load(directory, "planner", **given)
    except Unregistered:
        import vaml.maxent  # noqa: F401  Slow, and needed only for a learned aggregation.

        planner = storage.load(directory, "planner", **given)
    return Agent(world, planner).to(device)

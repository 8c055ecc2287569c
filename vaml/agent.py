"""A world and a planner, acting in the environment's own spaces."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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

    def act_many(self, observations: list[Any]) -> list[Any]:
        """An action for each observation in a list."""
        return self._through(self.planner.act, observations)

    def explore(self, observation: Any, rng: np.random.Generator) -> Any:
        """An action for collecting data."""
        return self._through(partial(self.planner.explore, rng=rng), [observation])[0]

    def reset(self) -> None:
        """Call between episodes, so that a predictive planner drops its last plan."""
        self.planner.reset()

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self.world, planner=self.planner)

    @torch.no_grad()
    def _through(self, choose: Callable[[World, Tensor], Tensor], observations: list[Any]) -> list:
        world = self.world
        rows = world.observations.encode(world.observations.stack(observations)).to(world.device)
        batch = world.actions.decode(choose(world, world.encoder(rows)))
        return [world.actions.element(batch, row) for row in range(len(observations))]


def load_agent(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> Agent:
    """Open a saved agent. Pass `reward=` again if it was trained with your own."""
    world = load_world(directory, device, **given)
    try:
        planner = storage.load(directory, "planner", **given)
    except Unregistered:
        import vaml.maxent  # noqa: F401  Slow, and needed only for a learned aggregation.

        planner = storage.load(directory, "planner", **given)
    return Agent(world, planner).to(device)

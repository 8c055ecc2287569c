"""A world and a planner, acting in the environment's own spaces."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vaml import storage
from vaml.errors import VamlError
from vaml.models import Memory, World, load_world
from vaml.planners import Planner
from vaml.registry import Unregistered


class Agent(nn.Module):
    def __init__(self, world: World, planner: Planner) -> None:
        super().__init__()
        self.world, self.planner, self.memory = world, planner, Memory()

    def act(self, observation: Any) -> Any:
        """The action for one observation."""
        return self.act_many([observation], [self.memory])[0]

    def act_many(self, observations: list[Any], memories: list[Memory] | None = None) -> list[Any]:
        """An action for each observation in a list.

        An agent with a history also needs `memories`: a new `Memory()` for each episode.
        """
        return self._through(self.planner.act, observations, memories)

    def explore(self, observation: Any, rng: np.random.Generator) -> Any:
        """An action for collecting data."""
        explore = partial(self.planner.explore, rng=rng)
        return self._through(explore, [observation], [self.memory])[0]

    def reset(self) -> None:
        """Call between episodes, so that it forgets the last one's history and any plan."""
        self.memory = Memory()
        self.planner.reset()

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self.world, planner=self.planner)

    @torch.no_grad()
    def _through(
        self,
        choose: Callable[[World, Tensor], Tensor],
        observations: list[Any],
        memories: list[Memory] | None,
    ) -> list:
        world = self.world
        rows = world.observations.encode(world.observations.stack(observations))
        if remembers := world.window.length > 1:
            rows = _recall(world, rows, memories or [])
        actions = choose(world, world.encoder(rows.to(world.device)))
        for row, memory in enumerate(memories if memories and remembers else []):
            memory.note(actions[row, None])
        batch = world.actions.decode(actions)
        return [world.actions.element(batch, row) for row in range(len(observations))]


def _recall(world: World, rows: Tensor, memories: list[Memory]) -> Tensor:
    """Each observation's window, with the past that its memory holds."""
    if len(memories) != len(rows):
        raise VamlError(
            "This agent has a history. Use act, or give act_many a vaml.models.Memory() for each "
            "observation, and keep it for as long as that episode lasts."
        )
    pairs = zip(memories, rows.split(1), strict=True)
    return torch.cat([memory.see(world.window, row) for memory, row in pairs])


def load_agent(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> Agent:
    """Open a saved agent. Pass `reward=` again if it was trained with your own."""
    world = load_world(directory, device, **given)
    try:
        planner = storage.load(directory, "planner", **given)
    except Unregistered:
        import vaml.maxent  # noqa: F401  Slow, and needed only for a learned aggregation.

        planner = storage.load(directory, "planner", **given)
    return Agent(world, planner).to(device)

"""A world and a planner, acting in the environment's own spaces."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vaml import offline, storage  # noqa: F401  The first registers its planners.
from vaml.errors import VamlError
from vaml.models import Memory, World, load_world
from vaml.planners import Planner
from vaml.planners.risk import RiskAverse
from vaml.registry import Unregistered
from vaml.spaces.columns import act_on_table
from vaml.spaces.masks import check_open, encode_masks, flat_mask


class Agent(nn.Module):
    def __init__(self, world: World, planner: Planner) -> None:
        super().__init__()
        self.world, self.planner, self.memory = world, planner, Memory()

    def act(self, observation: Any, action_mask: Any = None, reward: float | None = None) -> Any:
        """The action for one observation.

        `action_mask` is as in Gymnasium's `info`. Without it, an agent that was trained with masks
        obeys the one that it predicts. `reward` is what the last action paid, which an agent that
        avoids risk adds up.

        After training on a table it also takes a dict, a pandas row or a DataFrame with that
        table's columns, and answers with one of the same kind.
        """
        if self.world.columns[0].name_parts_of(observation):
            return act_on_table(self, observation, action_mask, reward)
        return self.act_many([observation], [self.memory], [action_mask], [reward])[0]

    def act_many(
        self,
        observations: list[Any],
        memories: list[Memory] | None = None,
        action_masks: list[Any] | None = None,
        rewards: list[float | None] | None = None,
    ) -> list[Any]:
        """An action for each observation in a list.

        An agent that has a history or avoids risk needs `memories`: a `Memory()` for each episode.
        """
        return self._through(self.planner.act_among, observations, memories, action_masks, rewards)

    def explore(
        self,
        observation: Any,
        rng: np.random.Generator,
        action_mask: Any = None,
        reward: float | None = None,
    ) -> Any:
        """An action for collecting data."""

        def choose(world: World, state: Tensor, allowed: Tensor | None) -> Tensor:
            return self.planner.explore(world, state, rng, allowed)

        return self._through(choose, [observation], [self.memory], [action_mask], [reward])[0]

    def reset(self) -> None:
        """Call between episodes, so that it forgets the last one's history and any plan."""
        self.memory = Memory()
        self.planner.reset()

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self.world, planner=self.planner)

    def export(self, path: str | Path) -> None:
        """Write `policy.pt2` for `torch.export`, or `policy.onnx`. Neither needs vaml to run."""
        from vaml.export import export  # Tracing is slow to import.

        export(self.world, self.planner, path)

    @torch.no_grad()
    def _through(
        self,
        choose: Callable[[World, Tensor, Tensor | None], Tensor],
        observations: list[Any],
        memories: list[Memory] | None,
        masks: list[Any] | None,
        rewards: list[float | None] | None,
    ) -> list:
        world, planner, memories = self.world, self.planner, memories or []
        rows = world.observations.encode(world.observations.stack(observations))
        remembers = world.window.length > 1
        if (remembers or isinstance(planner, RiskAverse)) and len(memories) != len(rows):
            raise VamlError(
                "This agent remembers its episode. Use act, or give act_many a "
                "vaml.models.Memory() for each observation, and keep it while that episode lasts."
            )
        if remembers:
            pairs = zip(memories, rows.split(1), strict=True)
            rows = torch.cat([memory.observe(world.window, row) for memory, row in pairs])
        states = world.encoder(rows.to(world.device))
        allowed = _allowed(world, states, masks or [])
        if isinstance(planner, RiskAverse):
            paid = zip(memories, rewards or [None] * len(rows), strict=True)
            accounts = [memory.earn(reward, planner.gamma) for memory, reward in paid]
            states = planner.with_budgets(states, *states.new_tensor(accounts).T)
        actions = choose(world, states, allowed)
        for row, memory in enumerate(memories if remembers else []):
            memory.note(actions[row, None])
        batch = world.actions.decode(actions)
        return [world.actions.element(batch, row) for row in range(len(observations))]


def _allowed(world: World, states: Tensor, masks: list[Any]) -> Tensor | None:
    """The masks that were given, and the world's own where none was."""
    given = [row for row, mask in enumerate(masks) if mask is not None]
    if not given:
        return world.allowed(states)
    real = encode_masks([flat_mask(masks[row]) for row in given], world.actions).to(world.device)
    check_open(real, world.actions)
    if len(given) == len(states):
        return real
    predicted = world.allowed(states)
    allowed = real.new_ones(len(states), real.shape[1]) if predicted is None else predicted
    allowed[given] = real
    return allowed


def load_agent(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> Agent:
    """Open a saved agent. Pass `reward=` again if it was trained with your own."""
    world = load_world(directory, device, **given)
    try:
        planner = storage.load(directory, "planner", **given)
    except Unregistered:
        import vaml.maxent  # noqa: F401  Slow, and needed only for a learned aggregation.

        planner = storage.load(directory, "planner", **given)
    return Agent(world, planner).to(device)

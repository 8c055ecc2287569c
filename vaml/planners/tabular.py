"""Exact value iteration in a learned finite model."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.features import Aggregation
from vaml.models import World
from vaml.models.exponential import fits_table
from vaml.planners.base import Planner
from vaml.planners.mdp import FiniteMDP
from vaml.planners.values import LinearValue, value_bounds
from vaml.registry import register
from vaml.spaces import Codec


@register("planner", "tabular")
class TabularValueIteration(Planner):
    """Solves the model's table exactly, and never relies on an action that was not tried.

    It explores by optimism: a second plan adds `optimism` · (range of rewards) / √visits to
    every reward, and treats termination as a move to a start state.
    """

    counts: Tensor
    q_values: Tensor
    hopes: Tensor  # The exploring plan's Q, without the bonus of the first step.
    bonus: Tensor

    def __init__(
        self, states: Codec, actions: Codec, gamma: float = 0.99, optimism: float = 1.0
    ) -> None:
        super().__init__(states, actions, gamma)
        if not fits_table(states, actions):
            raise VamlError(
                f"planner=tabular needs small finite spaces, not {states.space} with "
                f"{actions.space}. Use planner=fvi."
            )
        self.optimism = optimism
        self.value: LinearValue = LinearValue(Aggregation(states))
        self.features = self.value.features
        self.register_buffer("every", actions.enumerate(), persistent=False)
        self.every: Tensor
        for name in ("counts", "q_values", "hopes"):
            self.register_buffer(name, torch.zeros(states.count, actions.count))
        self.register_buffer("bonus", torch.tensor(1.0))

    def prepare(self, world: World, data: Transitions) -> None:
        pairs = self.states.index(data.states), self.actions.index(data.actions)
        self.counts.zero_().index_put_(pairs, self.counts.new_ones(()), accumulate=True)
        self._worst = value_bounds(data.rewards, self.gamma)[0].item()
        span = data.rewards.max() - data.rewards.min()
        self.bonus.copy_(self.optimism * span.where(span > 0, 1.0))

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        states = self.states.enumerate().to(self.every)[:, None]
        actions = self.every.expand(len(states), -1, -1)
        rewards, continuation, law = world.lookahead(
            self.features, states, actions, self.noise[:, None]
        )
        tried = self.counts > 0
        # A softmax leaves a little mass on states never seen, whose extreme values would swamp it.
        law = functional.normalize(law * tried.any(-1), 1, -1)
        moves = (continuation * tried)[..., None] * law

        cautious = FiniteMDP(rewards.where(tried, self._worst), moves)
        self.q_values.copy_(cautious.value_iteration(self.gamma, 1e-6))
        self.value.weights.copy_(self.q_values.amax(-1, keepdim=True))

        starts = self.features(world.origins.starts).mean(0)
        restarts = ((1 - continuation) * tried)[..., None] * starts
        stays = ~tried[..., None] * self.features(states)
        bonus = self._bonus(self.counts)
        hopeful = FiniteMDP(rewards * tried + bonus, moves + restarts + stays)
        self.hopes.copy_(hopeful.value_iteration(self.gamma, 1e-3) - bonus)

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.every[self.q_values[self.states.index(states)].argmax(-1)]

    def explore(self, world: World, state: Tensor, rng: np.random.Generator) -> Tensor:
        """The most hopeful action, counting visits as they happen."""
        row = int(self.states.index(state))
        scores = (self.hopes[row] + self._bonus(self.counts[row])).numpy(force=True)
        action = rng.choice(np.flatnonzero(scores == scores.max()))
        self.counts[row, action] += 1
        return self.every[action, None]

    def _bonus(self, counts: Tensor) -> Tensor:
        return self.bonus * counts.clamp(min=0.25).rsqrt()

"""The best CVaR in a finite model, by value iteration over states and a grid of budgets."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import between_atoms
from vaml.models import World
from vaml.planners.risk import RiskAverse, utility
from vaml.planners.tabular import TabularValueIteration
from vaml.registry import register
from vaml.spaces import Codec

_BUDGETS, _REWARDS, _SUCCESSORS = 160, 48, 24
_PAIRS = 512  # At a time.


@register("planner", "tabular_cvar")
class TabularCVaR(RiskAverse):
    """Q(x, a, b) = E[utility(b, r) + γ V(x', (b - r) / γ)], over r and x' jointly.

    It explores, and gives the loss its value, as `tabular` does with the same `options`.
    """

    base: TabularValueIteration
    q_values: Tensor

    def __init__(self, states: Codec, actions: Codec, cvar: float, **options: Any) -> None:
        super().__init__(states, TabularValueIteration(states, actions, **options), cvar)
        self.value, self.features = self.base.value, self.base.features
        self.register_buffer("q_values", torch.zeros(states.count, _BUDGETS, actions.count))

    def prepare(self, world: World, data: Transitions) -> None:
        super().prepare(world, data)
        self.base.prepare(world, data)
        self._levels = _levels(data.rewards)
        self._sweeps = round(self.lifetime(world, data) * (1 if self.gamma == 1 else 7))

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        self.base.finish(world)
        known, _ = self.base.usable(world)
        means = self.value.weights[known.any(-1)]  # A good policy may earn more than any seen.
        self.limits[1] = self.limits[1].maximum(means.max() + self.limits.diff()[0] / 4)
        grid = self.budgets_at(torch.linspace(0, 1, _BUDGETS).to(means))
        paid, moves = self._joint_probs(world, known.nonzero())
        immediate = paid @ utility(grid, self._levels[:, None], self.cvar)
        below, upper = between_atoms((grid - self._levels[:, None]) / max(self.gamma, 1e-6), grid)

        worst = utility(grid, self.base.q_values.min().minimum(grid[0]), self.cvar)
        q_values, values = worst.repeat(*known.shape, 1), grid.new_zeros(len(known), _BUDGETS)
        for _ in range(self._sweeps):
            following = torch.lerp(values[:, below], values[:, below + 1], upper)
            q_values[known] = immediate + self.gamma * (moves @ following.flatten(0, 1))
            before, values = values, q_values.amax(1)
            if (values - before).abs().max() < 1e-5 * self.cvar * self.limits.diff():
                break
        self.q_values.copy_(q_values.transpose(1, 2))
        at_start = values[self.states.index(world.origins.starts)].mean(0)
        self.budget.copy_(grid[(grid - (grid.relu() - at_start) / self.cvar).argmax()])

    def _joint_probs(self, world: World, pairs: Tensor) -> tuple[Tensor, Tensor]:
        """For P pairs, p(r) `[P, R]` and the sparse p(x', r, not terminated) `[P, S·R]`."""
        every, seen = self.states.enumerate().to(self._levels), self.base.counts.any(-1)
        paid, moves = [], []
        for chunk in pairs.split(_PAIRS):
            states, actions = every[chunk[:, 0]], self.base.every[chunk[:, 1]]
            means, going_on, next_probs = self.base.lookahead(world, states, actions)
            probs, successors = (next_probs * seen).topk(min(_SUCCESSORS, len(every)))
            probs *= going_on[:, None] / probs.sum(-1, keepdim=True).clamp(min=1e-12)
            # The last place of each row stands for termination.
            probs = torch.cat([probs, 1 - going_on[:, None]], -1)
            next_states = torch.cat([every[successors], states[:, None]], 1)
            ended = (torch.arange(probs.shape[1]).to(chunk) == successors.shape[1]).expand_as(probs)
            steps = [x[:, None].expand(*probs.shape, -1) for x in (states, actions)] + [next_states]
            rewards, log_probs = world.reward_density(*steps, ended, world.outcome(*steps))

            masses = probs[..., None] * log_probs.exp()
            # The heads know the mean better, and the plan would seek out the density's errors.
            rewards = rewards + (means - (masses * rewards).sum((1, 2)))[:, None, None]
            below, upper = between_atoms(rewards, self._levels)
            joint = masses.new_zeros(*probs.shape, _REWARDS)
            joint.scatter_add_(-1, below, masses * (1 - upper))
            joint.scatter_add_(-1, below + 1, masses * upper)
            paid.append(joint.sum(1))
            row, place, level = (joint[:, :-1] > 1e-3 * self.cvar / _REWARDS).nonzero().T
            index = torch.stack([row, successors[row, place] * _REWARDS + level])
            kept = joint[row, place, level]
            kept *= (going_on / going_on.new_zeros(len(chunk)).index_add(0, row, kept))[row]
            size = len(chunk), len(every) * _REWARDS
            moves.append(torch.sparse_coo_tensor(index, kept, size, check_invariants=False))
        return torch.cat(paid), torch.cat(moves).coalesce()

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        low, high = self.limits
        place = (states[:, :1] - low) / (high - low) * (_BUDGETS - 1)
        below, rows = place.floor().clamp(0, _BUDGETS - 2), self.states.index(states[:, 1:])
        lower, upper = (self.q_values[rows, below[:, 0].long() + step] for step in (0, 1))
        return self.base.best(torch.lerp(lower, upper, place - below), allowed)

    def explore(
        self, world: World, state: Tensor, rng: np.random.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        return self.base.explore(world, state[:, 1:], rng, allowed)


def _levels(rewards: Tensor) -> Tensor:
    """The values between which rewards are shared: all that occur, or quantiles and even steps."""
    distinct = rewards.unique()
    if len(distinct) <= _REWARDS // 2:
        typical = distinct[torch.arange(_REWARDS // 2) * len(distinct) // (_REWARDS // 2)]
    else:
        typical = rewards.quantile(torch.linspace(0.02, 0.98, _REWARDS // 2).to(rewards))
    margin = (distinct[-1] - distinct[0]) / 10
    even = torch.linspace(distinct[0] - margin, distinct[-1] + margin, _REWARDS // 2).to(rewards)
    return torch.cat([typical, even]).sort().values

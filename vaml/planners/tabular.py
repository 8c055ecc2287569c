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
from vaml.spaces.masks import permits

_MOST_ENTRIES = 32_000_000
_REFINING, _REFINING_BONUS = 0.75, 0.2
_EXPLORING_WORK = 400_000_000  # The most products for that plan, which need not be exact.
_EXPLORING_GAMMA = 0.99  # The most: the exploring plan never ends.


def is_enumerable(states: Codec, actions: Codec) -> bool:
    """Whether the probabilities of all states, actions and next states fit in memory."""
    return fits_table(states, actions, _MOST_ENTRIES)


def constant_hazard(pairs: Tensor, terminated: Tensor) -> float | None:
    """The rate of termination, if Pearson's test finds it alike in all pairs of state and action.

    Chance differences between pairs would otherwise be multiplied by a whole episode's value.
    """
    _, cells, visits = pairs.unique(return_inverse=True, return_counts=True)
    rate, freedom = terminated.float().mean(), len(visits) - 1
    if terminated.sum() < 20 or terminated.all() or len(pairs) < 5 * len(visits):
        return None
    misses = torch.zeros_like(visits).index_add(0, cells, terminated.long()) - rate * visits
    statistic = (misses.square() / (visits * rate * (1 - rate))).sum()
    return float(rate) if statistic < freedom + 4 * (2 * freedom) ** 0.5 else None


@register("planner", "tabular")
class TabularValueIteration(Planner):
    """Solves the model exactly, over all states and actions.

    It relies on an action that was not tried in a state only if the model generalises, and more
    data is coming that would correct it.

    It explores by optimism: a second plan adds `optimism` · (range of rewards) / √visits to
    every reward, and treats termination as a move to a start state. A model that generalises need
    not try everything, so three episodes in four then keep close to the best plan.
    """

    stateless = sums_whole_episodes = True
    counts: Tensor
    q_values: Tensor
    optimistic_q: Tensor  # The exploring plan's Q, without the bonus of the first step.
    bonus: Tensor

    def __init__(
        self, states: Codec, actions: Codec, gamma: float = 0.99, optimism: float = 1.0
    ) -> None:
        super().__init__(states, actions, gamma)
        if not is_enumerable(states, actions):
            raise VamlError(
                f"planner=tabular needs small finite spaces, not {states.space} with "
                f"{actions.space}. Use planner=fvi."
            )
        self.optimism = optimism
        self.value: LinearValue = LinearValue(Aggregation(states))
        self.features = self.value.features
        self.register_buffer("every", actions.enumerate(), persistent=False)
        self.every: Tensor
        for name in ("counts", "q_values", "optimistic_q"):
            self.register_buffer(name, torch.zeros(states.count, actions.count))
        self.register_buffer("bonus", torch.tensor(1.0))
        self._refines: bool | None = None

    def prepare(self, world: World, data: Transitions) -> None:
        pairs = self.states.index(data.states), self.actions.index(data.actions)
        self.counts.zero_().index_put_(pairs, self.counts.new_ones(()), accumulate=True)
        self._hazard = constant_hazard(pairs[0] * self.actions.count + pairs[1], data.terminated)
        lifetime = self.lifetime(world, data)
        self._worst = value_bounds(data.rewards, lifetime)[0].item()
        self._steps = round(lifetime) if self.gamma == 1 else None
        span = data.rewards.max() - data.rewards.min()
        self.bonus.copy_(self.optimism * span.where(span > 0, 1.0))

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        states = self.states.enumerate().to(self.every)[:, None]
        actions = self.every.expand(len(states), -1, -1)
        rewards, continuation, next_probs = self.lookahead(world, states, actions)
        known, allowed = self.usable(world)
        # A softmax leaves a little mass on states never seen, whose extreme values would swamp it.
        next_probs = functional.normalize(next_probs * known.any(-1), 1, -1)
        moves = (continuation * known)[..., None] * next_probs

        cautious = FiniteMDP(rewards.where(known, self._worst).where(allowed, -torch.inf), moves)
        q_values = cautious.value_iteration(self.gamma, 1e-6, steps=self._steps)
        self.q_values.copy_(q_values.where(allowed, self._worst))
        self.value.weights.copy_(q_values.amax(-1, keepdim=True))

        starts = self.features(world.origins.starts).mean(0)
        restarts = ((1 - continuation) * known)[..., None] * starts
        stays = ~known[..., None] * self.features(states)
        bonus, gamma = self._bonus(self.counts), min(self.gamma, _EXPLORING_GAMMA)
        optimistic = FiniteMDP(rewards * known + bonus, moves + restarts + stays)
        sweeps = max(_EXPLORING_WORK // moves.numel(), 50)
        within_masks = FiniteMDP(
            optimistic.rewards.where(allowed, -torch.inf), optimistic.transitions
        )
        values = within_masks.value_iteration(gamma, 1e-3, steps=sweeps).amax(-1)
        self.optimistic_q.copy_(optimistic.backup(values, gamma) - bonus)

    def lookahead(self, world: World, states: Tensor, actions: Tensor) -> tuple[Tensor, ...]:
        """Mean rewards `[...]`, continuation `[...]`, and the probabilities of x' `[..., S]`."""
        noise = self.noise.view(len(self.noise), *[1] * (actions.ndim - 1), -1)
        rewards, continuation, next_probs = world.lookahead(self.features, states, actions, noise)
        if self._hazard is not None:
            continuation = torch.full_like(continuation, 1 - self._hazard)
        return rewards, continuation, next_probs

    def usable(self, world: World) -> tuple[Tensor, Tensor]:
        """The pairs whose model is relied on, and those that the masks allow, each `[S, A]`."""
        tried, states = self.counts > 0, self.states.enumerate().to(self.every)[:, None]
        allowed = permits(world.allowed(states), self.every, self.actions) | tried
        trusted = self.collecting and world.model.generalises
        return (allowed & tried.any(-1, keepdim=True) if trusted else tried), allowed

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        return self.best(self.q_values[self.states.index(states)], allowed)

    def best(self, q_values: Tensor, allowed: Tensor | None) -> Tensor:
        return self.every[self._within(q_values, allowed).argmax(-1)]

    def reset(self) -> None:
        self._refines = None

    def explore(
        self, world: World, state: Tensor, rng: np.random.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        """The most optimistic action, counting visits as they happen."""
        row = self.states.index(state)
        if self._refines is None:
            self._refines = bool(
                world.model.generalises and self.trained and rng.random() < _REFINING
            )
        plan, share = (self.q_values, _REFINING_BONUS) if self._refines else (self.optimistic_q, 1)
        scores = self._within(plan[row] + share * self._bonus(self.counts[row]), allowed)
        action = rng.choice(np.flatnonzero((scores == scores.max()).numpy(force=True)))
        self.counts[row, action] += 1
        return self.every[action, None]

    def _within(self, scores: Tensor, allowed: Tensor | None) -> Tensor:
        """Scores of every action, `[N, A]`, with -∞ where masks `[N, M]` forbid one."""
        if allowed is None:
            return scores
        return scores.where(permits(allowed[:, None], self.every, self.actions), -torch.inf)

    def _bonus(self, counts: Tensor) -> Tensor:
        return self.bonus * counts.clamp(min=0.25).rsqrt()

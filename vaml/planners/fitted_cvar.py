"""The best CVaR in any model, by fitted value iteration on states with a budget."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import discrete_log_prob, draw, draw_index, surprise
from vaml.models import World
from vaml.planners.fvi import FittedValueIteration, Imagined
from vaml.planners.risk import RiskAverse, utility
from vaml.registry import register
from vaml.spaces import Codec

_CANDIDATES = 24  # Starting budgets that are tried,
_SIMULATED = 400_000  # in about so many model steps.


class _OnBudgets(FittedValueIteration):
    """Plans on rows (b, x), with `utility` for reward. Each step draws what it pays off b."""

    def __init__(self, states: Codec, actions: Codec, cvar: float, **options: Any) -> None:
        budgets = spaces.Box(-np.inf, np.inf, (1,))
        super().__init__(Codec(spaces.Tuple([budgets, states.space])), actions, **options)
        self.cvar, self.limits = cvar, (-1.0, 1.0)

    def starts(self, world: World, batch: Transitions) -> Tensor:
        return batch.states

    def allowed(self, world: World, states: Tensor) -> Tensor | None:
        return world.allowed(states[..., 1:])

    def imagine(self, world: World, states: Tensor, actions: Tensor, noise: Tensor) -> Imagined:
        budgets, states = states.tensor_split([1], -1)
        distribution = world.model(states, actions)
        next_states = draw(distribution, noise[..., 1:])
        outcome = world.outcome(states, actions, next_states)
        given, never = (
            (states, actions, surprise(distribution, next_states)),
            budgets[..., 0].isnan(),
        )
        rewards, log_probs = world.reward_density(*given, never, outcome)
        final_rewards, final_log_probs = world.reward_density(*given, ~never, outcome)
        going_on = (log_probs.exp() * utility(budgets, rewards, self.cvar)).sum(-1)
        ending = (final_log_probs.exp() * utility(budgets, final_rewards, self.cvar)).sum(-1)
        drawn = draw_index(log_probs.exp(), torch.special.ndtr(noise[..., 0]))[..., None]
        left = ((budgets - rewards.gather(-1, drawn)) / max(self.gamma, 1e-6)).clamp(*self.limits)
        return Imagined(
            torch.cat([left, next_states], -1),
            torch.lerp(ending, going_on, outcome.continuation),
            outcome.continuation,
            discrete_log_prob(distribution, next_states) + log_probs.gather(-1, drawn)[..., 0],
        )


@register("planner", "fvi_cvar")
class FittedCVaR(RiskAverse):
    """`fvi`, with the same `options`, trained on real states beside random budgets.

    After each round it plays several starting budgets in the model, and keeps the best.
    """

    base: _OnBudgets

    def __init__(self, states: Codec, actions: Codec, cvar: float, **options: Any) -> None:
        super().__init__(states, _OnBudgets(states, actions, cvar, **options), cvar)
        # With the greatest budget every reward counts in full, so V is the mean return.
        self.value = lambda states: self.base.value(self._beside(states, 1.0))
        self.features = lambda states: self.base.features(self._beside(states, 0.5))

    def optimizer(self) -> torch.optim.Optimizer | None:
        return self.base.optimizer()

    def prepare(self, world: World, data: Transitions) -> None:
        super().prepare(world, data)
        self.base.limits = tuple(self.limits.tolist())
        self.base.prepare(world, self._at_random(data))
        self._steps = round(self.lifetime(world, data) * 4)
        self._episodes = data.ends.sum().item() * min(1, _SIMULATED / _CANDIDATES / data.rows)

    def update(self, world: World, batch: Transitions) -> Tensor:
        return self.base.update(world, self._at_random(batch))

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        self.base.finish(world)
        episodes = int(np.clip(self._episodes, 64, 1024))
        starts = world.origins.starts
        starts = world.encoder(starts[torch.arange(episodes) * len(starts) // episodes])
        budgets = self.budgets_at(torch.linspace(0, 1, _CANDIDATES).to(starts))
        returns = self._play(
            world, starts.repeat(_CANDIDATES, 1), budgets.repeat_interleave(episodes)
        )
        worst = (
            returns.view(_CANDIDATES, -1).sort().values[:, : max(1, round(self.cvar * episodes))]
        )
        # The best budget is the return at the tail's edge, which settles near ties.
        self.budget.copy_(worst[worst.mean(-1).argmax(), -1])

    def _play(self, world: World, states: Tensor, budgets: Tensor) -> Tensor:
        """The return of one simulated episode from each state, `[N]`."""
        returns, rows = torch.zeros_like(budgets), torch.arange(len(budgets)).to(budgets.device)
        for step in range(min(self._steps, world.time_limit or self._steps)):
            left = ((budgets - returns)[rows] / max(self.gamma**step, 1e-12)).clamp(*self.limits)
            actions = self.act_among(
                world, torch.cat([left[:, None], states], -1), world.allowed(states)
            )
            next_states, rewards, ended = world.step(states, actions)
            returns[rows] += self.gamma**step * rewards
            states, rows = next_states[~ended], rows[~ended]
            if not len(rows):
                break
        return returns

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        return self.base.act_among(world, states, allowed)

    def explore(
        self, world: World, state: Tensor, rng: np.random.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        return self.base.explore(world, state, rng, allowed)

    def _at_random(self, steps: Transitions) -> Transitions:
        places = torch.rand(steps.rows, 1, device=steps.states.device)
        return steps._replace(states=self._beside(steps.states, places))

    def _beside(self, states: Tensor, places: Tensor | float) -> Tensor:
        return torch.cat([self.budgets_at(places).expand(*states.shape[:-1], 1), states], -1)

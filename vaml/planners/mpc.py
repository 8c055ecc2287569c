"""Model-predictive control."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import typical
from vaml.errors import VamlError, check_positive
from vaml.features import Features
from vaml.models import World
from vaml.models.world import CHUNK
from vaml.planners.base import Planner
from vaml.registry import register
from vaml.spaces.masks import nearest_allowed


@torch.no_grad()
def score_plans(
    world: World,
    states: Tensor,
    plans: Tensor,
    gamma: float,
    value: Features | None = None,
    particles: int = 1,
    generator: torch.Generator | None = None,
) -> Tensor:
    """The mean return `[N, P]` of plans `[N, P, H, A]` from states `[N, D]`, plus γ^H V(x_H).

    Each particle keeps one ensemble member throughout. Rewards are weighted by the probability
    that the episode is still running.
    """

    def roll_out(member: int, states: Tensor, plans: Tensor) -> Tensor:
        total, weight = states.new_zeros(len(states)), states.new_ones(len(states))
        for actions in plans.unbind(1):
            states, outcome = world.advance(states, actions, member, generator)
            total.addcmul_(weight, outcome.mean_reward)
            weight.mul_(gamma * outcome.continuation)
        return total if value is None else total + weight * value(states).view(-1)

    shape = plans.shape[:2]
    states, plans = states.repeat_interleave(shape[1], 0), plans.flatten(0, 1)
    total = states.new_zeros(len(states))
    for member in range(min(particles, world.model.members)):
        copies = len(range(member, particles, world.model.members))
        for rows in torch.arange(len(states), device=states.device).repeat(copies).split(CHUNK):
            total.index_add_(0, rows, roll_out(member, states[rows], plans[rows]))
    return total.view(shape) / particles


class PredictiveControl(Planner):
    """Searches for `horizon` actions around a `base` planner's, and takes the first.

    The base learns as usual, and its value scores what follows the plan. The search refits a
    Gaussian over plans to weighted samples. It starts narrowly at the base's own plan if
    `from_policy`, and else widely at its last plan. `particles` defaults to one for each member.
    """

    sums_whole_episodes = True  # The base has checked γ.

    def __init__(
        self,
        base: Planner,
        horizon: int = 5,
        population: int = 64,
        iterations: int = 3,
        particles: int | None = None,
        from_policy: bool = True,
        epsilon: float = 0.1,
    ) -> None:
        super().__init__(base.states, base.actions, base.gamma, epsilon)
        check_positive(horizon=horizon, population=population, iterations=iterations)
        self.base, self.horizon, self.population = base, horizon, population
        self.iterations, self.particles, self.from_policy = iterations, particles, from_policy
        self.value, self.features, self.compilable = base.value, base.features, base.compilable
        self.ratio = base.ratio
        self._memory: tuple[Tensor, torch.Generator] | None = None

    @property
    def guided(self) -> bool:
        return self.base.guided

    @property
    def warming_up(self) -> bool:
        return self.base.warming_up

    @property
    def holds_actions(self) -> bool:
        return self.base.holds_actions

    def optimizer(self) -> torch.optim.Optimizer | None:
        return self.base.optimizer()

    def prepare(self, world: World, data: Transitions) -> None:
        self.base.prepare(world, data)

    def update(self, world: World, batch: Transitions) -> Tensor | None:
        return self.base.update(world, batch)

    def finish(self, world: World) -> None:
        super().finish(world)
        self.base.finish(world)

    def weigh(self, scores: Tensor) -> Tensor:
        """Weights `[N, P]` that sum to one, and are zero where a score is -inf."""
        raise NotImplementedError

    def reset(self) -> None:
        super().reset()
        self._memory = None

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    @torch.no_grad()
    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        if self._memory is None or len(self._memory[0]) != len(states):
            plan = states.new_zeros(len(states), self.horizon, self.actions.size)
            self._memory = plan, torch.Generator(states.device).manual_seed(0)
        plan, generator = self._memory
        plan = self._policy_plan(world, states, allowed) if self.from_policy else plan
        particles = self.particles or world.model.members
        gamma = 1.0 if self.value is None else self.gamma

        def objective(units: Tensor) -> Tensor:
            plans, masks = self.from_unit(units), None if allowed is None else allowed[:, None]
            plans[:, :, 0] = nearest_allowed(masks, plans[:, :, 0], self.actions)
            return score_plans(world, states, plans, gamma, self.value, particles, generator)

        plan = self.search(objective, plan, generator)
        self._memory = torch.cat([plan[:, 1:], plan[:, -1:]], 1), generator
        return nearest_allowed(allowed, self.from_unit(plan[:, 0]), self.actions)

    def search(
        self, objective: Callable[[Tensor], Tensor], start: Tensor, generator: torch.Generator
    ) -> Tensor:
        """Maximise `objective`, `[N, P, H, A]` → `[N, P]`, over the cube, from `[N, H, A]`."""
        mean = start[:, None]
        scale = torch.full_like(mean, 0.3 if self.from_policy and not self.actions.finite else 1.0)
        shape = (len(start), self.population, *start.shape[1:])
        for _ in range(self.iterations):
            noise = torch.randn(shape, generator=generator, device=start.device)
            candidates = torch.addcmul(mean, scale, noise).clamp(-1, 1)
            if self.from_policy:  # So that the search never loses sight of the base's plan.
                candidates[:, 0] = start
            scores = objective(candidates)
            broken = ~scores.isfinite()
            if broken.all(1).any():
                raise VamlError("The model scores every plan as NaN. Check its reward and inputs.")
            scores = scores.masked_fill(broken, -torch.inf)
            weights = self.weigh(scores)[..., None, None]
            mean = (weights * candidates).sum(1, keepdim=True)
            scale = (weights * (candidates - mean).square()).sum(1, keepdim=True).sqrt()
        if self.actions.finite:  # Between two good discrete actions may lie a bad one.
            mean = candidates.take_along_dim(scores.argmax(1).view(-1, 1, 1, 1), 1)
        return mean[:, 0].clamp(-1, 1)

    def _policy_plan(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        """The base's actions along the model's typical path, as points `[N, H, A]` of the cube."""
        plan = [self.base.act_among(world, states, allowed)]
        while len(plan) < self.horizon:
            states = typical(world.model(states, plan[-1]), over_members=True)
            plan.append(self.base.act_among(world, states, world.allowed(states)))
        return self.to_unit(torch.stack(plan, 1))


@register("planner", "cem")
class CEM(PredictiveControl):
    """The cross-entropy method: the best share `elites` of the plans count, equally."""

    def __init__(self, base: Planner, elites: float = 0.1, **options: Any) -> None:
        super().__init__(base, **options)
        self.elites = min(max(1, round(elites * self.population)), self.population)

    def weigh(self, scores: Tensor) -> Tensor:
        best, index = scores.topk(self.elites, 1)
        weights = torch.zeros_like(scores).scatter_(1, index, best.isfinite().to(scores))
        return weights / weights.sum(1, keepdim=True)


@register("planner", "mppi")
class MPPI(PredictiveControl):
    """Path-integral control: weights ∝ exp(score / (temperature · (best - median score)))."""

    def __init__(self, base: Planner, temperature: float = 0.2, **options: Any) -> None:
        super().__init__(base, **options)
        check_positive(temperature=temperature)
        self.temperature = temperature

    def weigh(self, scores: Tensor) -> Tensor:
        regret = scores.amax(1, keepdim=True) - scores
        usual = regret.where(regret.isfinite(), torch.nan).nanmedian(1, keepdim=True).values
        return (-regret / (self.temperature * usual).clamp(min=1e-12)).softmax(1)

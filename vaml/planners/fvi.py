"""Fitted value iteration, with every target and every policy gradient taken from the model."""

import math

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import discrete_log_prob, draw
from vaml.errors import VamlError, check_positive
from vaml.models import World
from vaml.networks import Averaged, Network
from vaml.planners.base import Planner
from vaml.planners.exploration import default_random_steps, familiarity, is_uninformative
from vaml.planners.policies import Categorical, SquashedGaussian
from vaml.planners.values import Value, lambda_return, value_bounds
from vaml.registry import register
from vaml.scales import upper_spread
from vaml.spaces import Codec

_TEMPERATURE_RATE = 0.003


@register("planner", "fvi")
class FittedValueIteration(Planner):
    """V(x) ← the λ-return of `rollout` model steps from each real state x, by a policy π.

    The return has an entropy bonus, whose temperature keeps π about as random as `randomness`
    says, and ends in a running average of V, at rate `averaging`. For a Box, π climbs the return's
    gradient through the model. For discrete actions, it moves towards the softmax of each first
    action's return. The agent acts on a running average of π, at rate `policy_averaging`.

    V allows for a share `tremble` of random discrete first actions. Without that, all safe states
    of a balancing task tie, and errors decide where the agent drifts.

    It explores at random for `random_steps`, and for as long as rewards show only a cost of
    acting. While every step has paid the same, all policies tie, and it seeks novel states.
    """

    compilable = improves_online = True
    log_temperature: Tensor
    bounds: Tensor  # Of any value.
    least_unit: Tensor  # Of the value's scale.
    curiosity: Tensor  # The weight of novelty in the reward.
    wandering: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        gamma: float = 0.99,
        epsilon: float = 0.0,
        width: int = 128,
        sparsity: float = 4.0,
        averaging: float = 0.05,
        policy_averaging: float = 0.02,
        rollout: int = 3,
        trace_decay: float = 0.9,
        randomness: float = 0.4,
        tremble: float = 0.3,
        random_steps: int | None = None,
        learning_rate: float = 1e-3,
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        check_positive(rollout=rollout, averaging=averaging, policy_averaging=policy_averaging)
        check_positive(learning_rate=learning_rate)
        if not (0 < randomness < 1 and 0 <= trace_decay <= 1):
            raise VamlError(
                f"randomness must be in (0, 1) and trace_decay in [0, 1], not {randomness} and "
                f"{trace_decay}."
            )
        self.rollout, self.trace_decay, self.learning_rate = rollout, trace_decay, learning_rate
        self.random_steps = default_random_steps(actions) if random_steps is None else random_steps
        self.law = Categorical(actions) if actions.finite else SquashedGaussian(actions)
        self.tremble = tremble
        self.entropy = self.law.target_entropy(randomness)
        self.value: Value = Value(states, width, sparsity, averaging)
        self.features = self.value.features
        network = Network([states], self.law.size, width, sparsity=sparsity, layer_norm=True)
        self.policy = Averaged(network, policy_averaging)
        self.register_buffer("log_temperature", torch.tensor(math.log(0.01)))
        self.register_buffer("bounds", torch.zeros(2))
        self.register_buffer("least_unit", torch.tensor(1.0))
        self.register_buffer("curiosity", torch.tensor(0.0))
        self.register_buffer("wandering", torch.tensor(True))
        self._latest: tuple[Tensor, Tensor] | None = None  # For the scale and the temperature.

    def prepare(self, world: World, data: Transitions) -> None:
        self.value.network.calibrate(data.states)
        self.policy.calibrate(data.states)
        typical, unit = upper_spread(data.rewards)
        uninformative = self.collecting and is_uninformative(data, self.actions)
        all_tie = uninformative and not unit
        unit = unit if unit else typical.abs() if typical and data.terminated.any() else unit + 1
        self.curiosity.copy_(unit * all_tie)
        self.wandering.fill_(data.rows < self.random_steps or (uninformative and not all_tie))
        self.bounds.copy_(value_bounds(data.rewards, self.gamma))
        self.bounds[0] -= self.curiosity / (1 - self.gamma)
        self.least_unit.copy_(3 * unit)
        if not self.value.scale.unit:
            lifetime = 1 / (1 - self.gamma * (~data.terminated).float().mean())
            self.value.scale.aim(torch.stack([typical * lifetime, self.least_unit]))

    def update(self, world: World, batch: Transitions) -> Tensor:
        # A backup costs several model steps, so half of the states do; fewer if actions are many.
        many = isinstance(self.law, Categorical) and self.law.candidates > 4
        states = _dealt(batch.states[:: 4 if many else 2], world.model.members)
        outputs = self.value.network.online(states)[..., 0]
        slope = self.value.scale.slope(outputs)
        temperature = self.log_temperature.exp() * slope
        if isinstance(self.law, Categorical):
            targets, entropy, loss = self._compare(world, states.detach(), self.law, temperature)
        else:
            actions, log_probs = self._sample(self.policy.online(states.detach()))
            returns = self._returns(world, states.detach(), actions, temperature)
            returns = returns - temperature * (log_probs + self.entropy)
            targets, entropy = returns.detach(), -log_probs.detach().mean()
            gain = returns - self.value.scale(outputs.detach())
            loss = -(gain / slope).mean()
        goal = upper_spread(targets.flatten())
        warming = (10 * (self.entropy - entropy)).clamp(-1, 1)
        self._latest = torch.stack([goal[0], goal[1].maximum(self.least_unit)]), warming
        targets = targets.clamp(self.bounds[0], self.bounds[1])
        return loss + self.value.scale.loss(outputs, targets).mean()

    def after_update(self, learning_rate: float) -> None:
        assert self._latest is not None
        goal, warming = self._latest
        self.value.scale.aim(goal)
        self.log_temperature.add_(warming, alpha=_TEMPERATURE_RATE).clamp_(-12, 3)

    @torch.no_grad()
    def act(self, world: World, states: Tensor) -> Tensor:
        mode = self.law.mode(self.policy.average(states))
        return mode if self.actions.finite else self.from_unit(mode)

    @property
    def guided(self) -> bool:
        return not self.wandering

    def act_noisily(self, world: World, states: Tensor) -> Tensor:
        return self._sample(self.policy.average(states))[0]

    def _sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        drawn, log_probs = self.law.sample(outputs)
        return drawn if self.actions.finite else self.from_unit(drawn), log_probs

    def _compare(
        self, world: World, states: Tensor, law: Categorical, temperature: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Value targets, π's entropy, and its cross-entropy to the soft-greedy policy."""
        actions, log_probs, log_weights = law.propose(self.policy.online(states))
        with torch.no_grad():
            returns = self._returns(world, states, actions, temperature)
            soft = returns - temperature * (log_probs + self.entropy)
            weights = log_weights.exp()
            greedy = (log_weights + (soft - soft.amax(0)) / temperature).softmax(0)
            targets, entropy = (weights * soft).sum(0), -(weights * log_probs).sum(0).mean()
            targets = targets.lerp(returns.mean(0), self.tremble)
        return targets, entropy, -((greedy - weights) * log_probs).sum(0).mean()

    def _returns(
        self, world: World, states: Tensor, actions: Tensor, temperature: Tensor
    ) -> Tensor:
        """The λ-returns `[..., members, B]` of first actions `[..., members, B, A]`.

        States are `[members, B, D]`, and all the actions at one state meet the same noise.
        """
        noise = torch.randn(self.rollout, *states.shape, device=states.device)
        shape = actions.shape[:-1]
        path, taken = [_by_member(states.expand(*shape, -1))], [_by_member(actions)]
        temperature = _by_member(temperature.expand(shape)[..., None])[..., 0]
        bonuses, scores = [torch.zeros_like(temperature)], []
        for step, luck in enumerate(noise):
            if step:
                actions, log_probs = self._sample(self.policy.online(path[-1]))
                taken.append(actions)
                bonuses.append(-temperature * (log_probs + self.entropy))
            law = world.model(path[-1], taken[-1])
            path.append(draw(law, _by_member(luck.expand(*shape, -1))))
            if self.states.categories:
                scores.append(discrete_log_prob(law, path[-1]))
        visited = torch.stack(path)
        outcome = world.outcome(visited[:-1], torch.stack(taken), visited[1:])
        rewards = outcome.mean_reward + torch.stack(bonuses)
        rewards = rewards - self.curiosity * familiarity(visited[1:], self.policy.average)
        values = self.value(visited[1:])[..., 0]
        returns = lambda_return(
            rewards, self.gamma * outcome.continuation, values, self.trace_decay
        )
        total = returns[0]
        if scores and total.requires_grad:  # The score-function gradient of discrete draws.
            log_probs = torch.stack(scores)
            advantages = (returns - self.value(visited[:-1])[..., 0]).detach()
            total = total + ((log_probs - log_probs.detach()) * advantages).sum(0)
        return total.unflatten(1, (-1, shape[-1])).transpose(0, 1).reshape(shape)


def _dealt(states: Tensor, members: int) -> Tensor:
    """Rows `[N, D]` shared out as `[members, B, D]`, repeating some to come out even."""
    if len(states) % members:
        states = states[torch.arange(len(states) + -len(states) % members) % len(states)]
    return states.unflatten(0, (members, -1))


def _by_member(rows: Tensor) -> Tensor:
    """`[..., members, B, D]` as the `[members, N, D]` that a model takes."""
    return rows if rows.ndim == 3 else rows.transpose(0, 1).flatten(1, 2)

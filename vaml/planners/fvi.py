"""Fitted value iteration, with every target and every policy gradient taken from the model."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import discrete_log_prob, draw
from vaml.errors import VamlError, check_positive
from vaml.models import World
from vaml.networks import Averaged, Network
from vaml.planners.base import Planner
from vaml.planners.exploration import default_random_steps, familiarity, is_uninformative
from vaml.planners.policies import MASKED, Categorical, SquashedGaussian, masked
from vaml.planners.values import Value, value_bounds
from vaml.registry import register
from vaml.scales import upper_spread
from vaml.spaces import Codec

_TEMPERATURE_RATE = 0.003
_LEANING = 0.1
_FEW_JOINTS = 2
_PATIENCE = 10_000  # Steps. π's randomness falls as 1 / √(1 + steps / this).


class Backup(NamedTuple):
    targets: Tensor  # For V, `[members, B]`
    entropy: Tensor  # Of π
    loss: Tensor  # Of π


class Imagined(NamedTuple):
    """One model step, each part `[members, B, ...]`."""

    next_states: Tensor
    rewards: Tensor  # Their mean
    continuation: Tensor
    log_prob: Tensor | None  # Of what was drawn without a gradient, if anything.


@register("planner", "fvi")
class FittedValueIteration(Planner):
    """V(x) ← the λ-return of `rollout` model steps from each real state x, by a policy π.

    The return ends in a running average of V, at rate `averaging`. It has an entropy bonus, whose
    temperature keeps π as random as `randomness` says at first, and less so as data grows. For a
    Box, π climbs the return's gradient through the model. For discrete actions, it moves towards
    the softmax of each first action's return. The agent acts on a running average of π.

    V allows for a share `tremble` of random discrete first actions. Without that, all safe states
    of a balancing task tie, and errors decide where the agent drifts.

    It explores at random for `random_steps`, and for as long as rewards show only a cost of
    acting. While every step has paid the same, all policies tie, and it also seeks novelty.
    """

    compilable = improves_online = stateless = sums_whole_episodes = True
    log_temperature: Tensor
    entropy: Tensor  # π's target.
    bounds: Tensor  # Of the value, so that its errors cannot feed on themselves.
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
        policy_averaging: float = 0.01,
        rollout: int = 3,
        trace_decay: float = 0.9,
        randomness: float | None = None,
        tremble: float | None = None,
        random_steps: int | None = None,
        learning_rate: float = 1e-3,
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        check_positive(rollout=rollout, averaging=averaging, policy_averaging=policy_averaging)
        check_positive(learning_rate=learning_rate)
        if tremble is not None and not actions.finite:
            raise VamlError("tremble is for discrete actions. For a Box, set randomness instead.")
        if randomness is None:
            randomness = 0.2 if actions.finite else 0.4
        if not (0 < randomness < 1 and 0 <= trace_decay <= 1):
            raise VamlError(
                f"randomness must be in (0, 1) and trace_decay in [0, 1], not {randomness} and "
                f"{trace_decay}."
            )
        self.rollout, self.trace_decay, self.learning_rate = rollout, trace_decay, learning_rate
        self.random_steps = default_random_steps(actions) if random_steps is None else random_steps
        self.family = Categorical(actions) if actions.finite else SquashedGaussian(actions)
        self.tremble, self.randomness = 0.1 if tremble is None else tremble, randomness
        self.value: Value = Value(states, width, sparsity, averaging)
        self.features = self.value.features
        network = Network([states], self.family.size, width, sparsity=sparsity, layer_norm=True)
        self.policy = Averaged(network, policy_averaging)
        self.register_buffer("log_temperature", torch.tensor(math.log(0.01)))
        self.register_buffer("entropy", torch.tensor(0.0))
        self.register_buffer("bounds", torch.zeros(2))
        self.register_buffer("least_unit", torch.tensor(1.0))
        self.register_buffer("curiosity", torch.tensor(0.0))
        self.register_buffer("wandering", torch.tensor(True))
        self.ratio = 1.0 if actions.finite else 0.5
        self._seeks_novelty: bool | None = None
        self._latest: tuple[Tensor, Tensor] | None = None  # For the scale and the temperature.

    def prepare(self, world: World, data: Transitions) -> None:
        self.value.network.calibrate(data.states)
        self.policy.calibrate(data.states)
        randomness = self.randomness / math.sqrt(1 + data.rows / _PATIENCE)
        self.entropy.fill_(self.family.target_entropy(randomness))
        if (allowed := self.allowed(world, data.states[:: 1 + data.rows // 4096])) is not None:
            assert isinstance(self.family, Categorical)
            self.entropy *= self.family.freedom(allowed)
        typical, unit = upper_spread(data.rewards)
        uninformative = self.collecting and is_uninformative(data, self.actions)
        all_tie = uninformative and not unit
        if not unit:  # Every step pays the same, so only termination can make a difference.
            unit = typical.abs() if typical and data.terminated.any() else torch.ones_like(unit)
        self.curiosity.copy_(unit * all_tie)
        self.wandering.fill_(data.rows < self.random_steps or (uninformative and not all_tie))
        # With room to spare: a V that a slightly optimistic reward presses flat guides nowhere.
        extremes = torch.stack([data.rewards.min() - unit, data.rewards.max() + unit])
        longest = self.lifetime(world, data)
        self.bounds.copy_(value_bounds(extremes, longest))
        self.least_unit.copy_(1.5 * unit)
        if not self.value.scale.unit:
            lifetime = (1 / (1 - self.gamma * (~data.terminated).float().mean())).clamp(max=longest)
            self.value.scale.aim(torch.stack([typical * lifetime, self.least_unit]))

    def update(self, world: World, batch: Transitions) -> Tensor:
        # A backup costs several model steps, so half of the states do; fewer if actions are many.
        many = isinstance(self.family, Categorical) and self.family.candidates > 4
        states = _dealt(self.starts(world, batch)[:: 4 if many else 2], world.model.members)
        outputs = self.value.network.online(states)[..., 0]
        slope = self.value.scale.slope(outputs)
        temperature = self.log_temperature.exp() * slope
        if self.actions.finite:
            targets, entropy, loss = self._compare(world, states.detach(), temperature, slope)
        else:
            targets, entropy, loss = self._climb(world, states.detach(), temperature, slope)
        return loss + self._value_loss(outputs, targets, entropy)

    def _value_loss(self, outputs: Tensor, targets: Tensor, entropy: Tensor) -> Tensor:
        """The regression's loss. Also notes where the scale and the temperature should go."""
        goal = upper_spread(targets.flatten())
        warming = (10 * (self.entropy - entropy)).clamp(-1, 1)
        self._latest = torch.stack([goal[0], goal[1].maximum(self.least_unit)]), warming
        targets = targets.clamp(self.bounds[0], self.bounds[1])
        return self.value.scale.loss(outputs, targets).mean()

    def after_update(self, learning_rate: float) -> None:
        assert self._latest is not None
        goal, warming = self._latest
        self.value.scale.aim(goal)
        self.log_temperature.add_(warming, alpha=_TEMPERATURE_RATE).clamp_(-12, 3)

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    @torch.no_grad()
    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        mode = self.family.mode(masked(self.policy.average(states), allowed))
        return mode if self.actions.finite else self.from_unit(mode)

    @property
    def guided(self) -> bool:
        return not (self.wandering or self.curiosity)

    @property
    def warming_up(self) -> bool:
        return self.collecting and len(self.replay) < self.random_steps

    @property
    def holds_actions(self) -> bool:
        """Held torques throw a body of many joints over, and it would learn to move like that."""
        return not (self.warming_up and self.actions.continuous > _FEW_JOINTS)

    def reset(self) -> None:
        super().reset()
        self._seeks_novelty = None

    def explore(
        self, world: World, state: Tensor, rng: np.random.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        if self._seeks_novelty is None:  # In half the episodes: it shuns places that luck finds.
            curious = bool(self.curiosity and not self.wandering)
            self._seeks_novelty = curious and rng.random() < 0.5
        if self._seeks_novelty:
            return self.act_noisily(world, state, allowed)
        return super().explore(world, state, rng, allowed)

    def act_noisily(self, world: World, states: Tensor, allowed: Tensor | None = None) -> Tensor:
        return self._sample(masked(self.policy.average(states), allowed))[0]

    def starts(self, world: World, batch: Transitions) -> Tensor:
        """The states to back up. Unless V trains the encoder, half are the model's own draws.

        Real latent states fill a thin part of their space, and the model's fall beside it. V is
        read there, so it should be fitted there too.
        """
        if world.encoder.learns_from_value:
            return batch.states
        with torch.no_grad():
            drawn = draw(
                world.model(batch.states, batch.actions, 0), torch.randn_like(batch.states)
            )
            starts = torch.stack([batch.next_states, drawn])
            return batch.states.where(batch.terminated[:, None], starts).flatten(0, 1)

    def allowed(self, world: World, states: Tensor) -> Tensor | None:
        return world.allowed(states)

    def imagine(self, world: World, states: Tensor, actions: Tensor, noise: Tensor) -> Imagined:
        distribution = world.model(states, actions)
        next_states = draw(distribution, noise)
        outcome = world.outcome(states, actions, next_states)
        scored = self.states.categories and torch.is_grad_enabled()
        log_prob = discrete_log_prob(distribution, next_states) if scored else None
        return Imagined(next_states, outcome.mean_reward, outcome.continuation, log_prob)

    def _outputs(self, world: World, states: Tensor) -> Tensor:
        """Those of the learning π, within the masks that the world predicts."""
        return masked(self.policy.online(states), self.allowed(world, states))

    def _sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        drawn, log_probs = self.family.sample(outputs)
        return drawn if self.actions.finite else self.from_unit(drawn), log_probs

    def _climb(self, world: World, states: Tensor, temperature: Tensor, slope: Tensor) -> Backup:
        """For a Box: π's loss is minus the return of a reparameterised action."""
        actions, log_probs = self._sample(self._outputs(world, states))
        returns = self._returns(world, states, actions, temperature, self._noise(states))
        returns = returns - temperature * (log_probs + self.entropy)
        loss = ((self.value.scale.centre - returns) / slope).mean()
        return Backup(returns.detach(), -log_probs.detach().mean(), loss)

    def _compare(self, world: World, states: Tensor, temperature: Tensor, slope: Tensor) -> Backup:
        """For discrete actions: π climbs the mean of its actions' returns.

        That gradient vanishes for an action that π has given up, so it also leans a little towards
        the soft-greedy policy. More would favour what is most often best over what is best on
        average.
        """
        assert isinstance(self.family, Categorical)
        actions, log_probs, log_weights = self.family.propose(self._outputs(world, states))
        with torch.no_grad():

            def for_each(rows: Tensor) -> Tensor:
                return torch.cat([rows] * len(actions), -2)

            taken, noise = torch.cat(actions.unbind(), -2), for_each(self._noise(states))
            local = temperature.repeat(1, len(actions))
            returns = self._returns(world, for_each(states), taken, local, noise)
            returns = torch.stack(returns.chunk(len(actions), -1))
            legal, weights = log_probs > MASKED / 2, log_weights.exp()
            soft = returns - temperature * (log_probs + self.entropy)
            greedy = log_weights + (soft - returns.amax(0)) / temperature
            greedy = greedy.where(legal, -torch.inf).softmax(0)
            at_random = (returns * legal).sum(0) / legal.sum(0)
            mean = (weights * soft).sum(0)
            targets = mean.lerp(at_random, self.tremble)
            pull = (weights * (soft - mean) + _LEANING * temperature * (greedy - weights)) / slope
            entropy = -(weights * log_probs).sum(0).mean()
        return Backup(targets, entropy, -(pull * log_probs).sum(0).mean())

    def _noise(self, states: Tensor) -> Tensor:
        return torch.randn(self.rollout, *states.shape, device=states.device)

    def _returns(
        self, world: World, states: Tensor, actions: Tensor, temperature: Tensor, noise: Tensor
    ) -> Tensor:
        """G = r + γc ((1 - λ) V(x') + λ G'), `[members, B]`, one step for each row of `noise`."""
        next_states, rewards, continuation, score = self.imagine(world, states, actions, noise[0])
        following = self._value(next_states)
        if len(noise) > 1:
            then, log_probs = self._sample(self._outputs(world, next_states))
            later = self._returns(world, next_states, then, temperature, noise[1:])
            later = later - temperature * (log_probs + self.entropy)
            following = following.lerp(later, self.trace_decay)
        if score is not None and score.requires_grad:  # A score-function gradient.
            advantage = (following - self._value(states)).detach()
            following = following + (score - score.detach()) * advantage
        penalty = self.curiosity * familiarity(next_states, self.policy.average)
        return torch.addcmul(rewards - penalty, continuation, following, value=self.gamma)

    def _value(self, states: Tensor) -> Tensor:
        return self.value(states)[..., 0]


def _dealt(states: Tensor, members: int) -> Tensor:
    """Rows `[N, D]` shared out as `[members, B, D]`, repeating some to come out even."""
    if len(states) % members:
        states = states[torch.arange(len(states) + -len(states) % members) % len(states)]
    return states.unflatten(0, (members, -1))

"""Fitted value iteration."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from vaml.data import Transitions
from vaml.models import World
from vaml.networks import Network
from vaml.planners.base import Planner, antithetic
from vaml.planners.maximisers import Actor, Enumeration
from vaml.planners.values import Value, ValueFeatures, value_bounds
from vaml.registry import register
from vaml.spaces import Codec


@register("planner", "fvi")
class FittedValueIteration(Planner):
    """V ← max_a r(x, a) + γ·c(x, a)·E[V̄(x')] at real states x, one gradient step at a time.

    V̄ is a frozen running average of V, at rate `averaging`. States are moved by `jitter`
    standard deviations, so that V is also right just beside the data. `tremble` is the share of
    random discrete actions that V allows for. Continuous actions get that much noise instead,
    once an episode has terminated.

    While every step so far has paid the same and none has terminated, all policies tie. V then
    rewards novelty, so that the agent goes looking for a difference.
    """

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        gamma: float = 0.98,
        epsilon: float = 0.1,
        width: int = 64,
        sparsity: float = 0.3,
        averaging: float = 0.1,
        jitter: float = 0.03,
        tremble: float = 0.5,
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        self.averaging, self.jitter, self.tremble = averaging, jitter, tremble
        self.learner = Value(states, width, sparsity)
        self.value: Value = copy.deepcopy(self.learner).requires_grad_(False)
        self.features = ValueFeatures(self.value.network)
        self.maximiser = (
            Enumeration(actions, tremble)
            if actions.finite
            else Actor(Network([states], actions.size, width, sparsity=sparsity), self.from_unit)
        )

    def prepare(self, world: World, data: Transitions) -> None:
        if isinstance(self.maximiser, Actor):
            self.maximiser.network.calibrate(data.states)
            self.maximiser.noise = self.tremble if data.terminated.any() else 0.0
        self._curious = not (data.terminated.any() or data.rewards.min() < data.rewards.max())
        rewards = torch.cat([data.rewards, data.rewards[:1] + float(self._curious)])
        for value in (self.learner, self.value):
            value.network.calibrate(data.states)
            value.bounds.copy_(value_bounds(rewards, self.gamma))
        self._pairs = list(self.value.parameters()), list(self.learner.parameters())
        self._jitter = functional.pad(
            self.jitter * self.value.network.scale, (0, len(self.states.categories))
        )

    def update(self, world: World, batch: Transitions) -> Tensor:
        with torch.no_grad():
            for average, weights in zip(*self._pairs, strict=True):
                average.lerp_(weights, self.averaging)
        moves, noise = torch.randn(2, 1, *batch.states.shape, device=batch.states.device)
        states = torch.addcmul(batch.states, moves[0], self._jitter)
        best = self.maximiser.maximise(self.score(world, states, antithetic(noise)), states)
        targets = best.values + self._novelty(states) if self._curious else best.values
        loss = self.learner.loss(states, targets)
        return loss if best.loss is None else loss + best.loss

    @torch.no_grad()
    def act(self, world: World, states: Tensor) -> Tensor:
        return self.maximiser.act(self.score(world, states, self.noise), states)

    def _novelty(self, states: Tensor) -> Tensor:
        """From 0 at the data's centre to 1 far away, by the continuous coordinates."""
        network = self.value.network
        offsets = (states[:, : self.states.continuous] - network.centre) / network.scale
        return 1 - (-offsets.square().sum(-1) / (4 * max(self.states.continuous, 1))).exp()

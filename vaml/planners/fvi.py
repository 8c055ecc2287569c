"""Fitted value iteration."""

import copy

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.models import World
from vaml.networks import Network
from vaml.planners.base import Planner, antithetic, value_bounds
from vaml.planners.maximisers import Actor, Enumeration
from vaml.registry import register
from vaml.spaces import Codec

import os
X=lambda k,d: float(os.environ.get(k,d))
VS,VF,HUB,IMG,OPT=X("VS",20),X("VF",4),X("HUB",1),X("IMG",0),X("OPT",0)

class Value(nn.Module):
    """V(x) = unit · network(x)."""

    unit: Tensor

    def __init__(self, states: Codec, width: int, sparsity: float) -> None:
        super().__init__()
        self.network = Network([states], 1, width, sparsity=sparsity)
        self.register_buffer("unit", torch.tensor(1.0))

    def forward(self, states: Tensor) -> Tensor:
        return self.unit * self.network(states)


class ValueFeatures(nn.Module):
    """A value network's last hidden layer, beside the value itself.

    The value is rescaled to weigh about as much as the hidden units together.
    """

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = (network,)  # In a tuple: the planner already stores it.

    def forward(self, states: Tensor) -> Tensor:
        (network,) = self.network
        hidden = network.hidden(states)
        direction = functional.normalize(network.last, dim=0) * VF
        return torch.cat([hidden, hidden @ direction], -1)


@register("planner", "fvi")
class FittedValueIteration(Planner):
    """V ← max_a r(x, a) + γ·c(x, a)·E[V̄(x')] at real states x, one gradient step at a time.

    V̄ is a frozen running average of V, at rate `averaging`. States are moved by `jitter`
    standard deviations, so that V is also right just beside the data.
    """

    bounds: Tensor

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
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        self.averaging, self.jitter = averaging, jitter
        self.learner = Value(states, width, sparsity)
        self.value: Value = copy.deepcopy(self.learner).requires_grad_(False)
        self.features = ValueFeatures(self.value.network)
        self.maximiser = (
            Enumeration(actions) if actions.finite else Actor(states, actions, width, sparsity)
        )
        self.register_buffer("bounds", torch.zeros(2))

    def prepare(self, world: World, data: Transitions) -> None:
        self.bounds.copy_(value_bounds(data.rewards, self.gamma))
        self.maximiser.calibrate(data.states)
        size = data.rewards.square().mean().sqrt()
        for value in (self.learner, self.value):
            value.network.calibrate(data.states)
            value.unit.copy_(VS * size.where(size > 0, 1.0))
        self._pairs = list(self.value.parameters()), list(self.learner.parameters())
        self._jitter = functional.pad(
            self.jitter * self.value.network.scale, (0, len(self.states.categories))
        )

    def update(self, world: World, batch: Transitions) -> Tensor:
        with torch.no_grad():
            torch._foreach_lerp_(*self._pairs, self.averaging)
        moves, noise = torch.randn(2, 1, *batch.states.shape, device=batch.states.device)
        states = torch.addcmul(batch.states, moves[0], self._jitter)
        best = self.maximiser.maximise(self.score(world, states, antithetic(noise)), states)
        # The bounds stop errors at unseen states from feeding on themselves.
        target = best.values.clamp(*self.bounds) / self.learner.unit
        loss = functional.huber_loss(self.learner.network(states)[:, 0], target, delta=HUB)
        return loss if best.loss is None else loss + best.loss

    @torch.no_grad()
    def act(self, world: World, states: Tensor) -> Tensor:
        return self.maximiser.act(self.score(world, states, self.noise), states)

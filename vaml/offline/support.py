"""The logged controller's value, trusted only near the logged states."""

import torch
from torch import Tensor

from vaml.offline.log import Log
from vaml.planners.values import Value

_ANCHORS, _PROBES = 2048, 256


class SupportedValue:
    """V(x) - L · (d(x) - d₀)⁺, `[..., D]` → `[...]`. A policy would exploit V's guesses otherwise.

    d is the distance to the nearest of a sample of logged states, d₀ what that is for most logged
    states, and L twice the slope that V has among them. Discrete coordinates do not count, nor do
    those that chance moves.
    """

    def __init__(self, value: Value, log: Log) -> None:
        network = value.network.average
        self.value, self.centre, self.count = value, network.centre, len(network.centre)
        self.weights = ~log.trends.covers[: self.count] / network.scale
        self.anchors = self._standard(log.sample.sample(_ANCHORS).states)
        probes = log.sample.sample(_PROBES).states.requires_grad_()
        values = value(probes)
        slopes = torch.autograd.grad(values.sum(), probes)[0][:, : self.count]
        self.slope = 2 * (slopes * network.scale**2 * self.weights).norm(dim=-1).quantile(0.9)
        self.usual = self._distance(probes.detach()).quantile(0.9)
        self.worst = values.detach().min() - log.reward_unit

    def __call__(self, states: Tensor) -> Tensor:
        excess = (self._distance(states) - self.usual).relu()
        return self.value(states)[..., 0] - self.slope * excess

    def _standard(self, states: Tensor) -> Tensor:
        return (states[..., : self.count] - self.centre) * self.weights

    def _distance(self, states: Tensor) -> Tensor:
        points = self._standard(states)
        nearest = self.anchors[torch.cdist(points.detach(), self.anchors).argmin(-1)]
        return ((points - nearest).square().sum(-1) + 1e-12).sqrt()

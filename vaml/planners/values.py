"""The forms that a planner's value takes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.features import FeatureMap
from vaml.networks import Network, borrow
from vaml.spaces import Codec


class Value(nn.Module):
    """V(x) = low + (high - low)·sigmoid(network(x)), fitted by cross-entropy.

    No value can leave the bounds, so errors at unseen states cannot feed on themselves, and small
    differences close to a bound still count.
    """

    bounds: Tensor

    def __init__(self, states: Codec, width: int, sparsity: float) -> None:
        super().__init__()
        self.network = Network([states], 1, width, sparsity=sparsity)
        self.register_buffer("bounds", torch.tensor([0.0, 1.0]))

    def forward(self, states: Tensor) -> Tensor:
        low, high = self.bounds
        return torch.lerp(low, high, self._logits(states).sigmoid())

    def loss(self, states: Tensor, targets: Tensor) -> Tensor:
        low, high = self.bounds
        shares = ((targets - low) / (high - low).clamp(min=1e-12)).clamp(0, 1)
        return functional.binary_cross_entropy_with_logits(self._logits(states)[:, 0], shares)

    def _logits(self, states: Tensor) -> Tensor:
        return 2 * self.network(states)


class ValueFeatures(nn.Module):
    """A value network's last hidden layer, beside its output."""

    network: Network

    def __init__(self, network: Network) -> None:
        super().__init__()
        borrow(self, network=network)

    def forward(self, states: Tensor) -> Tensor:
        return beside_value(self.network.hidden(states), self.network.last)


def beside_value(hidden: Tensor, weights: Tensor) -> Tensor:
    """Hidden units `[..., F]` and their readout, scaled to weigh about as much as all of them."""
    return torch.cat([hidden, hidden @ (4 * functional.normalize(weights, dim=0))], -1)


class LinearValue(nn.Module):
    """V(x) = θ·φ(x), whose expectation is exact wherever that of φ is."""

    weights: Tensor

    def __init__(self, features: FeatureMap) -> None:
        super().__init__()
        self.features, self.smooth = features, features.smooth
        self.register_buffer("weights", torch.zeros(features.size, 1))

    def forward(self, states: Tensor) -> Tensor:
        return self.features(states).to(self.weights) @ self.weights

    def expectation(self, distribution: torch.distributions.Distribution) -> Tensor | None:
        mean = self.features.expectation(distribution)
        return None if mean is None else mean @ self.weights


def value_bounds(rewards: Tensor, gamma: float) -> Tensor:
    """The least and the most, `[2]`, that any policy can earn from rewards in this range."""
    return torch.stack([rewards.min().clamp(max=0), rewards.max().clamp(min=0)]) / (1 - gamma)

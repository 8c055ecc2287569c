"""The forms that a planner's value takes."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.features import FeatureMap
from vaml.networks import Averaged, Network
from vaml.scales import Scale
from vaml.spaces import Codec


class Value(nn.Module):
    """V(x) = scale(network(x)), `[..., D]` → `[..., 1]`, by the network's frozen average."""

    def __init__(self, states: Codec, width: int, sparsity: float, averaging: float) -> None:
        super().__init__()
        network = Network([states], 1, width, sparsity=sparsity, layer_norm=True)
        self.network, self.scale = Averaged(network, averaging), Scale()

    def forward(self, states: Tensor) -> Tensor:
        return self.scale(self.network.average(states))

    def features(self, states: Tensor) -> Tensor:
        """The last hidden layer, `[..., F]`."""
        return self.network.average.hidden(states)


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


def value_bounds(rewards: Tensor, lifetime: float) -> Tensor:
    """The least and the most, `[2]`, that rewards in this range earn in so many steps."""
    return torch.stack([rewards.min().clamp(max=0), rewards.max().clamp(min=0)]) * lifetime

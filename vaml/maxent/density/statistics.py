"""Sufficient statistics: callables from returns `[...]` to `[..., K]`.

Leave the constant out, since normalisation supplies it. All of these can express g itself, so a
density that matches them has the mean of its data.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from vaml.maxent.density.support import Support

Statistics = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Moments:
    """g, g², …, g^degree. Degree 1 is the paper's statistic."""

    degree: int

    def __call__(self, returns: Tensor) -> Tensor:
        return returns[..., None] ** torch.arange(1, self.degree + 1, device=returns.device)


@dataclass(frozen=True)
class Legendre:
    """The span of `Moments`, in a basis that is well conditioned on the support."""

    degree: int
    support: Support

    def __call__(self, returns: Tensor) -> Tensor:
        degrees = torch.arange(1, self.degree + 1, device=returns.device)
        centred = 2 * _fraction(returns, self.support) - 1
        return torch.special.legendre_polynomial_p(centred[..., None], degrees)


@dataclass(frozen=True)
class Histogram:
    """Each return shared linearly between the two ends of its bin."""

    bins: int
    support: Support

    def __call__(self, returns: Tensor) -> Tensor:
        edges = torch.arange(1, self.bins + 1, device=returns.device)
        position = self.bins * _fraction(returns, self.support)
        return (1 - (position[..., None] - edges).abs()).clamp(min=0)


def _fraction(returns: Tensor, support: Support) -> Tensor:
    return (returns - support.low) / (support.high - support.low)

"""Fixed feature maps, each with the closed forms that it has."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional

from vaml.distributions import Finite, Piecewise, normal_of
from vaml.errors import VamlError, check_positive
from vaml.registry import register
from vaml.scales import spread
from vaml.spaces import Codec, observation_codec


class FeatureMap(nn.Module):
    """φ: states `[..., D]` → `[..., size]`."""

    size: int
    smooth = True

    def calibrate(self, states: Tensor) -> None:
        """Adapt to the scale of the data, `[N, D]`."""

    def expectation(self, distribution: Distribution) -> Tensor | None:
        """E[φ(x)] in closed form, or None where there is none."""
        return None


class _Standardised(FeatureMap):
    """A map of z = (x - centre) / scale, which is x itself until `calibrate` is called."""

    centre: Tensor
    scale: Tensor

    def __init__(self, states: Codec) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(states.size))
        self.register_buffer("scale", torch.ones(states.size))

    def calibrate(self, states: Tensor) -> None:
        self.centre.copy_(states.mean(0))
        self.scale.copy_(spread(states))

    def forward(self, states: Tensor) -> Tensor:
        points = (states - self.centre) / self.scale
        return self.under_gaussian(points, torch.zeros_like(self.scale))

    def expectation(self, distribution: Distribution) -> Tensor | None:
        if normal := normal_of(distribution):
            mean = (normal.loc - self.centre) / self.scale
            return self.under_gaussian(mean, (normal.scale / self.scale).square())
        return None

    def under_gaussian(self, mean: Tensor, variance: Tensor) -> Tensor:
        """E[φ(z)] for z ~ N(mean, diag(variance)). Zero variance gives φ itself."""
        raise NotImplementedError


@register("features", "polynomial")
class Polynomial(_Standardised):
    """1, then z_j, z_j², …, z_j^degree for every coordinate."""

    def __init__(self, states: Codec, degree: int = 2) -> None:
        super().__init__(states)
        check_positive(degree=degree)
        self.degree, self.size = degree, 1 + degree * states.size

    def under_gaussian(self, mean: Tensor, variance: Tensor) -> Tensor:
        # E z^k = μ E z^(k-1) + (k - 1) σ² E z^(k-2)
        moments = [torch.ones_like(mean[..., :1]), mean]
        for power in range(2, self.degree + 1):
            moments.append(mean * moments[-1] + (power - 1) * variance * moments[-2])
        return torch.cat(moments, -1)

    def expectation(self, distribution: Distribution) -> Tensor | None:
        if not isinstance(distribution, Piecewise):
            return super().expectation(distribution)
        low, width = (distribution.low - self.centre) / self.scale, distribution.width / self.scale
        standard = Piecewise(distribution.log_masses, low, width)
        moments = [standard.moment(power) for power in range(1, self.degree + 1)]
        return torch.cat([torch.ones_like(moments[0][..., :1]), *moments], -1)


@register("features", "fourier")
class Fourier(_Standardised):
    """cos(ω·z + b) for `size` random frequencies ω ~ N(0, frequency² / D) and phases b."""

    frequencies: Tensor
    phases: Tensor

    def __init__(self, states: Codec, size: int = 128, frequency: float = 1.5) -> None:
        super().__init__(states)
        check_positive(size=size, frequency=frequency)
        self.size = size
        frequencies = torch.randn(states.size, size) * frequency / states.size**0.5
        self.register_buffer("frequencies", frequencies)
        self.register_buffer("phases", 2 * math.pi * torch.rand(size))

    def under_gaussian(self, mean: Tensor, variance: Tensor) -> Tensor:
        damping = (-0.5 * variance @ self.frequencies.square()).exp()
        return (mean @ self.frequencies + self.phases).cos() * damping


@register("features", "rbf")
class RBF(_Standardised):
    """exp(-|z - c|² / 2ℓ²) for `size` centres c ~ N(0, I), with ℓ = length·√D."""

    centres: Tensor

    def __init__(self, states: Codec, size: int = 128, length: float = 0.5) -> None:
        super().__init__(states)
        check_positive(size=size, length=length)
        self.size, self.squared_length = size, length**2 * states.size
        self.register_buffer("centres", torch.randn(states.size, size))

    def under_gaussian(self, mean: Tensor, variance: Tensor) -> Tensor:
        precision = 1 / (self.squared_length + variance)
        # The square is expanded so that memory is batch × centres, without the factor D.
        distance = (
            (precision * mean.square()).sum(-1, keepdim=True)
            - 2 * (precision * mean) @ self.centres
            + precision @ self.centres.square()
        )
        log_height = (self.squared_length * precision).log().sum(-1, keepdim=True)
        return (0.5 * (log_height - distance)).exp()


@register("features", "grid")
class Grid(_Standardised):
    """Indicators of `bins`^D cells that tile z in [-2, 2]^D; the outer cells reach infinity."""

    smooth = False
    edges: Tensor

    def __init__(self, states: Codec, bins: int = 8) -> None:
        super().__init__(states)
        check_positive(bins=bins)
        self.size = bins**states.size
        if self.size > 10_000:
            raise VamlError(
                f"A grid of {bins} bins over {states.size} coordinates has more than 10,000 "
                "cells. Use fewer bins, or features=rbf."
            )
        self.register_buffer("edges", torch.linspace(-2, 2, bins + 1)[1:-1], persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        points = (states - self.centre) / self.scale
        return self._cells((points[..., None] < self.edges).to(points))

    def under_gaussian(self, mean: Tensor, variance: Tensor) -> Tensor:
        distance = (self.edges - mean[..., None]) / variance.sqrt()[..., None]
        return self._cells(torch.special.ndtr(distance))

    def _cells(self, below: Tensor) -> Tensor:
        """Cell masses, from each coordinate's probability `[..., D, bins - 1]` below each edge."""
        masses = functional.pad(below, (0, 1), value=1.0) - functional.pad(below, (1, 0))
        cells, *others = masses.unbind(-2)
        for other in others:
            cells = (cells[..., None] * other[..., None, :]).flatten(-2)
        return cells


@register("features", "aggregation")
class Aggregation(FeatureMap):
    """Indicators of cells of a finite space.

    `cells` gives each state's cell, or is a number of equal runs of states; by default every
    state has a cell of its own.
    """

    smooth = False
    cells: Tensor

    def __init__(self, states: Codec, cells: Tensor | Sequence[int] | int | None = None) -> None:
        super().__init__()
        if not states.finite:
            raise VamlError(f"An aggregation needs finite states, not {states.space}. Use a grid.")
        self.states = observation_codec(states.space)
        cells = states.count if cells is None else cells
        if isinstance(cells, int):
            check_positive(cells=cells)
            cells = torch.arange(states.count) * cells // states.count
        self.register_buffer("cells", torch.as_tensor(cells).long(), persistent=False)
        if self.cells.shape != (states.count,):
            raise VamlError(f"Give one cell for each of the {states.count} states.")
        self.size = int(self.cells.max()) + 1

    def forward(self, states: Tensor) -> Tensor:
        cells = self.cells[self.states.index(states)][..., None]
        return states.new_zeros(*states.shape[:-1], self.size).scatter_(-1, cells, 1.0)

    def expectation(self, distribution: Distribution) -> Tensor | None:
        if not isinstance(distribution, Finite):
            return None
        masses = distribution.probs.new_zeros(*distribution.batch_shape, self.size)
        return masses.index_add(-1, self.cells, distribution.probs)

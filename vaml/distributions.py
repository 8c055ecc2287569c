"""Distributions over encoded states that torch lacks. Each has events of shape `[D]`."""

import math
from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, Normal
from torch.nn import functional

from vaml.spaces import Codec

Shape = torch.Size | list[int] | tuple[int, ...]


def gaussian(mean: Tensor, scale: Tensor) -> Distribution:
    """Independent normal coordinates, `[..., D]`."""
    return Independent(Normal(mean, scale, validate_args=False), 1, validate_args=False)


def normal_of(distribution: Distribution) -> Normal | None:
    """The coordinates of a diagonal Gaussian, or None for any other distribution."""
    base = getattr(distribution, "base_dist", None)
    return base if isinstance(distribution, Independent) and isinstance(base, Normal) else None


def draw(distribution: Distribution, noise: Tensor) -> Tensor:
    """Turn standard normal noise `[..., D]` into samples, broadcasting against the batch.

    Passing the noise lets callers keep a generator of their own, or share draws between actions.
    """
    if normal := normal_of(distribution):
        return torch.addcmul(normal.loc, normal.scale, noise)
    if isinstance(distribution, Product):
        parts = zip(distribution.parts, distribution.split(noise), strict=True)
        return torch.cat([draw(part, share) for part, share in parts], -1)
    coordinates = distribution.base_dist if isinstance(distribution, Independent) else distribution
    return coordinates.icdf(torch.special.ndtr(noise).clamp(1e-7, 1 - 1e-7))


def discrete_log_prob(distribution: Distribution, states: Tensor) -> Tensor:
    """The log-probability `[...]` of the discrete parts, through which no draw passes gradients."""
    if isinstance(distribution, Product):
        parts = zip(distribution.parts, distribution.split(states), strict=True)
        return torch.stack([discrete_log_prob(*part) for part in parts]).sum(0)
    if isinstance(distribution, Finite):
        return distribution.log_prob(states)
    return states.new_zeros(torch.broadcast_shapes(distribution.batch_shape, states.shape[:-1]))


def continuous_part(distribution: Distribution) -> Distribution | None:
    """The distribution of the continuous coordinates, which come first, if there are any."""
    first = distribution.parts[0] if isinstance(distribution, Product) else distribution
    return None if isinstance(first, Finite) else first


def typical(distribution: Distribution, over_members: bool = False) -> Tensor:
    """The mean of continuous coordinates and the mode of discrete ones, `[..., D]`.

    `over_members` takes those of the mixture along the first batch axis.
    """
    if isinstance(distribution, Product):
        return torch.cat([typical(part, over_members) for part in distribution.parts], -1)
    if isinstance(distribution, Finite):
        probs = distribution.probs.mean(0) if over_members else distribution.probs
        return distribution.states[probs.argmax(-1)]
    return distribution.mean.mean(0) if over_members else distribution.mean


def between_atoms(values: Tensor, atoms: Tensor) -> tuple[Tensor, Tensor]:
    """The atom below each value, and the share that goes to the next so that the mean is kept."""
    below = (torch.searchsorted(atoms, values.contiguous(), right=True) - 1).clamp(
        0, len(atoms) - 2
    )
    return below, ((values - atoms[below]) / atoms.diff()[below]).nan_to_num().clamp(0, 1)


def draw_index(probs: Tensor, luck: Tensor) -> Tensor:
    """The first place at which each row of `probs` `[..., K]` has summed past `luck` `[...]`."""
    return _search(probs.detach().cumsum(-1), luck)


def with_gumbel_noise(logits: Tensor) -> Tensor:
    """Logits whose largest k are a sample without replacement. They pass no gradient."""
    return logits.detach() - torch.empty_like(logits).exponential_().log()


def surprise(distribution: Distribution, states: Tensor) -> Tensor:
    """States less the mean on their continuous coordinates. Discrete parts stay as they are."""
    if (continuous := continuous_part(distribution)) is None:
        return states
    mean = continuous.mean
    return states - functional.pad(mean, (0, states.shape[-1] - mean.shape[-1]))


class _States(Distribution):
    def __init__(self, batch_shape: Shape, size: int) -> None:
        super().__init__(torch.Size(batch_shape), torch.Size([size]), validate_args=False)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.batch_shape}, {self.event_shape})"


class Finite(_States):
    """A distribution over all S states of a finite space, from logits `[..., S]`."""

    def __init__(self, logits: Tensor, codec: Codec, states: Tensor) -> None:
        super().__init__(logits.shape[:-1], codec.size)
        self.logits, self.codec = logits, codec
        self.states = states  # codec.enumerate(), on the logits' device

    @cached_property
    def probs(self) -> Tensor:
        return self.logits.softmax(-1)

    @property
    def mean(self) -> Tensor:
        return self.probs @ self.states.to(self.probs)

    def log_prob(self, value: Tensor) -> Tensor:
        return _pick(self.logits.log_softmax(-1), self.codec.index(value))

    def icdf(self, value: Tensor) -> Tensor:
        """The state at the quantile given by the first coordinate of `value`."""
        return self.states[draw_index(self.probs, value[..., 0])]

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(torch.rand(self._extended_shape(sample_shape), device=self.logits.device))


class Piecewise(_States):
    """Independent coordinates whose densities are constant on each of K equal bins.

    p(x_j) = exp(logits[j, k]) / (width_j Σ_k exp(logits[j, k])) on bin k, which starts at
    low_j + k·width_j. The two outer bins spread their mass as exponential tails of scale width_j,
    so every real number has a density. Shapes: logits `[..., D, K]`; low, width `[..., D]`.
    """

    def __init__(self, logits: Tensor, low: Tensor, width: Tensor) -> None:
        super().__init__(logits.shape[:-2], logits.shape[-2])
        self.log_masses, self.low, self.width = logits.log_softmax(-1), low, width
        self.bins = logits.shape[-1]

    def moment(self, power: int) -> Tensor:
        """E[x^power], `[..., D]`."""
        left = self.low[..., None] + self.width[..., None] * torch.arange(self.bins).to(self.low)
        width = self.width[..., None]
        # Within each bin x = anchor + width·u, for u uniform or a signed exponential.
        anchor = torch.cat([left[..., 1:2], left[..., 1:]], -1)
        moments, factor = torch.zeros_like(anchor), 1.0
        for order in range(power + 1):
            offset = anchor.new_full([self.bins], 1 / (order + 1) / math.factorial(order))
            offset[0], offset[-1] = (-1) ** order, 1
            moments = moments + factor * anchor ** (power - order) * width**order * offset
            factor *= power - order
        return (self.log_masses.exp() * moments).sum(-1)

    @property
    def mean(self) -> Tensor:
        return self.moment(1)

    @property
    def variance(self) -> Tensor:
        centred = Piecewise(self.log_masses, self.low - self.mean, self.width)
        return centred.moment(2)

    def log_prob(self, value: Tensor) -> Tensor:
        place = (value - self.low) / self.width
        tail = (1 - place).relu() + (place - (self.bins - 1)).relu()
        index = place.clamp(0, self.bins - 1).long()
        return (_pick(self.log_masses, index) - tail - self.width.log()).sum(-1)

    def icdf(self, value: Tensor) -> Tensor:
        masses = self.log_masses.detach().exp()
        totals = masses.cumsum(-1)
        index = _search(totals, value)
        above = ((_pick(totals, index) - value) / _pick(masses, index)).clamp(1e-7, 1 - 1e-7)
        place = torch.where(index == 0, 1 + torch.log1p(-above), index + 1 - above)
        place = torch.where(index == self.bins - 1, index - above.log(), place)
        quantiles = (self.low + self.width * place).detach()
        if not (torch.is_grad_enabled() and self.log_masses.requires_grad):
            return quantiles
        # Quantiles move with the mean, which tells an actor which way its action pushes.
        mean = self.mean
        return quantiles + (mean - mean.detach())

    @torch.no_grad()
    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return self.icdf(torch.rand(self._extended_shape(sample_shape), device=self.low.device))


class Product(_States):
    """Independent parts side by side: a continuous one, say, and a head for each discrete part."""

    def __init__(self, parts: Sequence[Distribution]) -> None:
        self.parts = parts
        self.sizes = [part.event_shape[0] for part in parts]
        super().__init__(parts[0].batch_shape, sum(self.sizes))

    def split(self, value: Tensor) -> tuple[Tensor, ...]:
        return value.split(self.sizes, -1)

    @property
    def mean(self) -> Tensor:
        return torch.cat([part.mean for part in self.parts], -1)

    def log_prob(self, value: Tensor) -> Tensor:
        shares = zip(self.parts, self.split(value), strict=True)
        return torch.stack([part.log_prob(share) for part, share in shares]).sum(0)

    def sample(self, sample_shape: Shape = ()) -> Tensor:
        return torch.cat([part.sample(sample_shape) for part in self.parts], -1)


def _pick(table: Tensor, index: Tensor) -> Tensor:
    """`table[..., index]` row by row, broadcasting both."""
    shape = torch.broadcast_shapes(table.shape[:-1], index.shape)
    return table.expand(*shape, -1).gather(-1, index.expand(shape)[..., None])[..., 0]


def _search(totals: Tensor, quantile: Tensor) -> Tensor:
    """The first place at which each row of cumulative `totals` passes its quantile."""
    passed = totals <= quantile[..., None] * totals[..., -1:]
    return passed.sum(-1).clamp(max=totals.shape[-1] - 1)

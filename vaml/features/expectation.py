"""E[φ(x')] under a model: exact where possible, else sampled without bias."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from vaml.distributions import Finite, Product, draw, typical

Features = Callable[[Tensor], Tensor]
"""Any function from states `[N, D]` to features `[N, F]` or values `[N]`."""


class Expectation(NamedTuple):
    mean: Tensor  # [..., F]
    variance: Tensor  # [..., F]: of the estimate, so zero when that is exact

    def squared_error(self, target: Tensor) -> Tensor:
        """An unbiased estimate of |E φ - target|², `[...]`."""
        return ((self.mean - target).square() - self.variance).sum(-1)


def evaluate(features: Features, states: Tensor) -> Tensor:
    """φ of `[..., D]` as `[..., F]`, for a function that takes only flat batches."""
    return features(states.reshape(-1, states.shape[-1])).reshape(*states.shape[:-1], -1)


def expect(
    features: Features, distribution: Distribution, samples: int = 2, noise: Tensor | None = None
) -> Expectation:
    """E[φ(x)] for x from a distribution with batch shape `[...]` and events `[D]`.

    Uses the features' closed form (`features.expectation`) if there is one, and enumerates a
    finite support. Otherwise it averages over `samples` independent draws; both the estimate and
    its `squared_error` then have unbiased gradients. Planners pass standard normal `noise`
    `[samples, ..., D]` instead, so that all the actions they compare meet the same luck.
    """
    exact = features.expectation(distribution) if hasattr(features, "expectation") else None
    if exact is None and isinstance(distribution, Finite) and getattr(features, "tabulable", True):
        exact = distribution.probs @ evaluate(features, distribution.states).to(distribution.probs)
    if exact is not None:
        return Expectation(exact, exact.new_zeros(()).expand_as(exact))
    if noise is not None:
        return average(evaluate(features, draw(distribution, noise)))
    states, log_prob = sample(distribution, (samples,), is_smooth(features))
    baseline = None if log_prob is None else evaluate(features, typical(distribution).detach())
    return average(evaluate(features, states), log_prob, baseline)


def is_smooth(features: Features | None) -> bool:
    """Whether gradients can pass through φ. Indicators say no with `smooth = False`."""
    return getattr(features, "smooth", True)


def sample(
    distribution: Distribution, shape: tuple[int, ...], smooth: bool
) -> tuple[Tensor, Tensor | None]:
    """Draws, reparameterised where that works, and the log-probability of the part that is not."""
    if isinstance(distribution, Product):
        draws, scores = zip(*(sample(p, shape, smooth) for p in distribution.parts), strict=True)
        scored = [score for score in scores if score is not None]
        return torch.cat(draws, -1), torch.stack(scored).sum(0) if scored else None
    if smooth and distribution.has_rsample:
        return distribution.rsample(shape), None
    states = distribution.sample(shape)
    return states, distribution.log_prob(states)


def average(
    values: Tensor, log_prob: Tensor | None = None, baseline: Tensor | None = None
) -> Expectation:
    """The mean of independent `values` `[samples, ..., F]`.

    With `log_prob` `[samples, ...]`, each value gains the score-function gradient
    (value - baseline) ∇log p. The baseline must not depend on the draws.
    """
    if log_prob is not None and baseline is not None:
        values = values + (log_prob - log_prob.detach())[..., None] * (values - baseline).detach()
    count, mean = len(values), values.mean(0)
    return Expectation(mean, (values - mean).square().sum(0) / (count * (count - 1)))

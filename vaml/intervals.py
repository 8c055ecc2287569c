"""Estimates from a few episodes or seeds, each with its 95% interval."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

_RESAMPLES = 2000


class Estimate(NamedTuple):
    value: float
    interval: float | None  # Half its width; None where a single number is all there is.

    def __str__(self) -> str:
        margin = "unknown" if self.interval is None else f"{float(f'{self.interval:.3g}'):g}"
        return f"{self.value:.5g} ± {margin}"


def interval(values: np.ndarray) -> np.ndarray:
    """Half the width of the Student interval of the mean along axis 0."""
    return stdtrit(len(values) - 1, 0.975) * values.std(0, ddof=1) / len(values) ** 0.5


def estimate(
    returns: np.ndarray, level: float = 1.0, baseline: np.ndarray | None = None
) -> Estimate:
    """The CVaR of returns `[N]`: the mean of their worst share `level`, so at 1 their mean.

    With a `baseline` `[N]` from the same seeds, it is the paired difference of the two CVaRs.
    A tail is too skewed for Student's interval, so a symmetric bootstrap-t widens that.
    """

    def terms_of(rows: np.ndarray) -> np.ndarray:
        others = 0 if baseline is None else _cvar_terms(baseline[rows], level)
        return _cvar_terms(returns[rows], level) - others

    count, rng = len(returns), np.random.default_rng(0)
    terms = terms_of(np.arange(count))
    if _tail_size(returns, level) < 2:
        return Estimate(float(terms.mean()), None)
    draws = (terms_of(rng.integers(count, size=count)) for _ in range(_RESAMPLES * (level < 1)))
    errors = [abs(x.mean() - terms.mean()) / x.std() for x in draws if np.ptp(x)]
    widened = terms.std() * np.quantile(errors, 0.95) if errors else 0.0
    return Estimate(float(terms.mean()), float(max(interval(terms), widened)))


def interquartile_mean(tasks: Sequence[np.ndarray]) -> tuple[float, float, float]:
    """The mean of the middle half of all runs' scores, and the two ends of its interval.

    `tasks` holds each task's scores. The interval is a percentile bootstrap that draws runs within
    each task (Agarwal et al., 2021), so it is NaN if any task has only one.
    """
    rng, sizes = np.random.default_rng(0), [len(scores) for scores in tasks]
    weights = np.repeat([1 / size / len(tasks) for size in sizes], sizes)
    value = float(_middle_half(np.concatenate(tasks), weights))
    if min(sizes) < 2:
        return value, math.nan, math.nan
    draws = np.hstack([rng.choice(np.sort(scores), (_RESAMPLES, len(scores))) for scores in tasks])
    low, high = np.quantile(_middle_half(draws, weights), [0.025, 0.975])
    return value, float(low), float(high)


def _cvar_terms(returns: np.ndarray, level: float) -> np.ndarray:
    """q + min(G - q, 0) / level, at the `level`-quantile q. Their mean is the CVaR.

    An error in q changes that mean only at second order, so they count as independent.
    """
    quantile = np.sort(returns)[_tail_size(returns, level) - 1]
    return quantile + np.minimum(returns - quantile, 0) / level


def _tail_size(returns: np.ndarray, level: float) -> int:
    return max(math.ceil(round(level * len(returns), 9)), 1)


def _middle_half(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean between the quartiles of `[..., N]`. A score across one of them counts in part."""
    order = scores.argsort(-1)
    shares = np.diff(weights[order].cumsum(-1).clip(0.25, 0.75), prepend=0.25)
    return 2 * (shares * np.take_along_axis(scores, order, -1)).sum(-1)

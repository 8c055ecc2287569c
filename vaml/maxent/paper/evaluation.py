"""Algorithm 1 of Zamboni, Metelli and Restelli (2023), and its bound.

The model is a joint density p(s, g) = exp(λ[cell(s)]·g - A(λ)) over states and returns. Every
function here works on a batch of partitions at once.
"""

from typing import NamedTuple

import numpy as np

from vaml.errors import VamlError
from vaml.maxent.density.newton import Dual, minimise
from vaml.maxent.density.support import Support


class CellSums(NamedTuple):
    """All that the method needs to know of each cell, `[..., cells]`."""

    states: np.ndarray
    samples: np.ndarray
    returns: np.ndarray
    squares: np.ndarray

    @classmethod
    def of(cls, cell_of_state: np.ndarray, states: np.ndarray, returns: np.ndarray) -> CellSums:
        sizes = np.bincount(cell_of_state).astype(np.float64)
        cells = cell_of_state[states]
        return cls(sizes, *(np.bincount(cells, returns**power, len(sizes)) for power in range(3)))

    @property
    def moments(self) -> np.ndarray:
        """The sample means μ of the features g·1[s in cell]."""
        return self.returns / self.samples.sum(-1, keepdims=True)


def has_solution(sums: CellSums, support: Support) -> np.ndarray:
    """Whether μ is strictly inside the hull of the features' values, `[...]`.

    It is when some positive cell masses π that sum to one give low·π < μ < high·π.
    """
    moments, low, high = sums.moments, support.low, support.high
    if high <= 0:
        moments, low, high = -moments, -high, -low
    least_mass = moments / high
    if low < 0:
        return np.maximum(least_mass, moments / low).sum(-1) < 1 - 1e-14
    total = moments.sum(-1)
    return (moments > 0).all(-1) & (low * (1 + 1e-14) < total) & (total < high * (1 - 1e-14))


def solve(
    sums: CellSums, support: Support, start: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The multipliers `[B, cells]` and the negative log-likelihood `[B]` of B partitions."""
    moments, log_sizes = sums.moments, np.log(sums.states)
    unit = max(-support.low, support.high)  # Newton's method sees multipliers free of units.

    def dual(points: np.ndarray, problems: np.ndarray) -> Dual:
        multipliers = points / unit
        log_partitions, mean, variance = support.tilt(multipliers)
        log_masses = log_sizes[problems] + log_partitions
        peak = log_masses.max(-1, keepdims=True)
        masses = np.exp(log_masses - peak)
        total = masses.sum(-1, keepdims=True)
        masses /= total
        value = (peak + np.log(total))[:, 0] - (multipliers * moments[problems]).sum(-1)
        gradient = masses * mean - moments[problems]

        # The Hessian is diag(π·E[g²]) - (πm)(πm)ᵀ, so Sherman-Morrison inverts it in O(cells).
        square = variance + mean**2
        ratio = mean / square
        coupling = (ratio * gradient).sum(-1) / (masses * variance / square).sum(-1)
        step = -gradient / (masses * square) - ratio * coupling[:, None]
        return Dual(value, gradient / unit, step * unit)

    points = minimise(dual, np.zeros_like(moments) if start is None else start * unit)
    return points / unit, dual(points, np.arange(len(points))).value


def rademacher(sums: CellSums, support: Support, form: str) -> np.ndarray:
    """A bound `[...]` on the features' Rademacher complexity. G bounds |g|, Qⱼ is Σg² in cell j.

    printed: G Σ √(Nⱼ/N), equation 13, which does not shrink with N.
    corrected: G Σ √Nⱼ / N.
    tight: min(√ΣQⱼ, √(2 ln(2M) max Qⱼ)) / N, by Jensen's and Massart's inequalities.
    """
    samples = sums.samples.sum(-1)
    roots = max(-support.low, support.high) * np.sqrt(sums.samples).sum(-1)
    match form:
        case "printed":
            return roots / np.sqrt(samples)
        case "corrected":
            return roots / samples
        case "tight":
            massart = 2 * np.log(2 * sums.squares.shape[-1]) * sums.squares.max(-1)
            return np.sqrt(np.minimum(sums.squares.sum(-1), massart)) / samples
    raise VamlError(f"bound must be printed, corrected or tight, not {form!r}.")


def variance_bound(
    multipliers: np.ndarray, sums: CellSums, support: Support, delta: float, form: str
) -> np.ndarray:
    """B = 10 |λ|₁ (R + G √(ln(1/δ) / 2N)), equation 11, `[...]`."""
    if not 0 < delta < 1:
        raise VamlError(f"delta must be between 0 and 1, not {delta}.")
    deviation = max(-support.low, support.high) * np.sqrt(-np.log(delta) / 2 / sums.samples.sum(-1))
    return 10 * np.abs(multipliers).sum(-1) * (rademacher(sums, support, form) + deviation)

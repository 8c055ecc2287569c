"""The sets on which a Max-Ent density lives, each with its base measure."""

from abc import ABC, abstractmethod
from copy import copy
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import eval_legendre, roots_jacobi, roots_legendre

from vaml.errors import VamlError

# log(sinh x / x) in powers of x², for where the closed forms cancel.
_SERIES = np.array([1 / 6, -1 / 180, 1 / 2835, -1 / 37800, 1 / 467775])
_POWERS = 2 * np.arange(1, 6)


class Tilt(NamedTuple):
    """The density ∝ exp(λg): its log-normaliser, mean and variance, each shaped like λ."""

    log_partition: np.ndarray
    mean: np.ndarray
    variance: np.ndarray


class Support(ABC):
    """Integrals over `[low, high]` are sums over ascending `points` with `weights`."""

    low: float
    high: float
    points: np.ndarray
    weights: np.ndarray

    @abstractmethod
    def tilt(self, multipliers: np.ndarray) -> Tilt: ...

    def in_pieces(self, pieces: int) -> Support:
        """The same set, with points that suit a function that bends between equal pieces."""
        return self

    def check(self, returns: np.ndarray) -> None:
        outside = ~((self.low <= returns) & (returns <= self.high))
        if outside.any():
            row = outside.argmax()
            raise VamlError(
                f"The return {returns[row]} in row {row} is outside the support "
                f"[{self.low}, {self.high}]. Widen the support."
            )


class Interval(Support):
    """`[low, high]` with Lebesgue measure, integrated by Gauss-Legendre quadrature."""

    def __init__(self, low: float, high: float, nodes: int = 256) -> None:
        if not -np.inf < low < high < np.inf:
            raise VamlError(f"A support needs finite ends with low < high, not [{low}, {high}].")
        self.low, self.high = float(low), float(high)
        self._centre, self._radius = (low + high) / 2, (high - low) / 2
        points, weights = roots_legendre(nodes)
        self.points, self.weights = self._centre + self._radius * points, self._radius * weights

    def in_pieces(self, pieces: int) -> Interval:
        """Gauss-Lobatto quadrature on each piece, which has points at the piece's two ends."""
        order = max(5, -(-len(self.points) // pieces))
        points = np.r_[-1, roots_jacobi(order - 1, 1, 1)[0]]
        weights = np.tile(2 / (order * (order + 1) * eval_legendre(order, points) ** 2), pieces)
        weights = np.append(weights, weights[0])
        weights[order:-1:order] *= 2  # Neighbouring pieces share an end.
        fractions = (np.arange(pieces)[:, None] + (points + 1) / 2).ravel() / pieces
        finer = copy(self)
        finer.points = np.append(self.low + 2 * self._radius * fractions, self.high)
        finer.weights = weights * self._radius / pieces
        return finer

    def tilt(self, multipliers: np.ndarray) -> Tilt:
        """In closed form: log z = log 2h + λc + log(sinh x / x), with x = λh on c ± h."""
        x = multipliers * self._radius
        small = np.abs(x) < 0.1
        size = np.where(small, 1.0, np.abs(x))
        rise = -np.expm1(-2 * size)
        log_sinhc = size + np.log(rise / (2 * size))
        slope = np.sign(x) * (2 / rise - 1 - 1 / size)
        curvature = 1 / size**2 - 4 * (1 - rise) / rise**2

        near = x[small]
        powers = np.vander(near**2, len(_SERIES), increasing=True)
        log_sinhc[small] = near**2 * (powers @ _SERIES)
        slope[small] = near * (powers @ (_SERIES * _POWERS))
        curvature[small] = powers @ (_SERIES * _POWERS * (_POWERS - 1))
        return Tilt(
            np.log(2 * self._radius) + multipliers * self._centre + log_sinhc,
            self._centre + self._radius * slope,
            self._radius**2 * curvature,
        )


class Atoms(Support):
    """A finite set of returns with counting measure."""

    def __init__(self, points: ArrayLike) -> None:
        self.points = np.unique(np.asarray(points, np.float64))
        if len(self.points) < 2 or not np.isfinite(self.points).all():
            raise VamlError(f"A support needs at least two finite atoms, not {self.points}.")
        self.weights = np.ones_like(self.points)
        self.low, self.high = float(self.points[0]), float(self.points[-1])

    def tilt(self, multipliers: np.ndarray) -> Tilt:
        # Measured from the likeliest atom, nothing overflows and the variance does not cancel.
        mode = np.where(multipliers > 0, self.high, self.low)
        offsets = np.subtract.outer(self.points, mode)
        masses = np.exp(offsets * multipliers)
        total = masses.sum(0)
        masses *= offsets
        mean = masses.sum(0) / total
        variance = (masses * offsets).sum(0) / total - mean**2
        return Tilt(multipliers * mode + np.log(total), mode + mean, variance)

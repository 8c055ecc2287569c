"""Damped Newton's method on a batch of Max-Ent duals."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vaml.errors import VamlError


class NoFiniteSolution(VamlError):
    """The data's moments lie on the edge of what a density on the support can have."""


class Dual(NamedTuple):
    """B convex functions at one point each: `value [B]`, `gradient` and Newton `step` `[B, K]`."""

    value: np.ndarray
    gradient: np.ndarray
    step: np.ndarray


def minimise(dual: Callable[[np.ndarray, np.ndarray], Dual], start: np.ndarray) -> np.ndarray:
    """The minimisers `[B, K]`. `dual(points, problems)` evaluates the problems so numbered."""
    points = start.copy()
    unsolved = np.arange(len(points))
    value, gradient, step = dual(points, unsolved)
    decrement = -(gradient * step).sum(-1)
    damping = np.ones(len(points))
    for _ in range(1000):
        trial = points[unsolved] + damping[unsolved, None] * step[unsolved]
        # Convergence is quadratic, so from here one more step reaches rounding error.
        solved = np.abs(decrement[unsolved]) < 1e-14
        points[unsolved[solved]] = trial[solved]
        unsolved, trial = unsolved[~solved], trial[~solved]
        if not len(unsolved):
            return points

        with np.errstate(all="ignore"):  # A step that overshoots is rejected below.
            found = dual(trial, unsolved)
            found_decrement = -(found.gradient * found.step).sum(-1)
        rounding = 1e-14 * (1 + np.abs(value[unsolved]) + np.abs(trial).sum(-1))
        armijo = value[unsolved] - 1e-4 * (damping * decrement)[unsolved] + rounding
        better = (found.value <= armijo) & np.isfinite(found_decrement)
        moved = unsolved[better]
        points[moved], value[moved] = trial[better], found.value[better]
        step[moved], decrement[moved] = found.step[better], found_decrement[better]
        damping[unsolved] = np.where(better, 1.0, damping[unsolved] / 2)
    raise NoFiniteSolution(
        "Newton's method did not converge: the moments are within rounding error of having no "
        "finite solution. Widen the support, or use fewer statistics."
    )

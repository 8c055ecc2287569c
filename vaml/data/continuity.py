"""Whether each step carries on from the one before, judged by the observations."""

from typing import TYPE_CHECKING

import numpy as np

from vaml.data import arrays
from vaml.data.arrays import Batch

if TYPE_CHECKING:
    from vaml.data.episodes import Episodes

_SAMPLE = 256


def same_rows(first: Batch, second: Batch) -> np.ndarray:
    """Whether rows are equal `[N]`, once either side's rounding is allowed for."""
    return np.all(arrays.leaves(arrays.map_arrays(_same_rows, first, second)), axis=0)


def goal_flags(log: Episodes, adjacent: np.ndarray) -> np.ndarray:
    """The terminal flags `[N]` that only mark a goal, at which the episode goes on.

    They come in runs, as one-step episodes do, but the observations show no reset between them.
    `adjacent [N]` marks the rows whose next row could be their next step.
    """
    inner = adjacent & ~log.truncated
    runs = np.flatnonzero(log.terminated & inner & np.roll(log.terminated, -1))
    if len(runs) < 3 or log.ends.all():
        return np.zeros(len(log), bool)

    parts = arrays.leaves(log.observations)
    points = np.hstack([part.reshape(len(log), -1) for part in parts], dtype=np.float32)
    points /= np.where((spread := points.std(0)) > 0, spread, 1)
    moves = np.linalg.norm(np.roll(points, -1, 0) - points, axis=1)
    goes_on = same_rows(log.next_observations, arrays.following(log.observations))
    if log.has_next[runs].all() and not (goes_on | ~log.has_next)[:-1].all():
        moves[:] = 0  # These next observations do show resets, so they settle it.
    else:
        goes_on = moves <= 2 * moves[~log.ends].max()

    runs, starts = _thinned(runs), points[_thinned(np.flatnonzero(np.roll(~inner, 1)))]
    to_start = [np.linalg.norm(starts - point, axis=1).min() for point in points[runs + 1]]
    if np.mean(goes_on[runs] & (moves[runs] < to_start)) < 0.9:
        return np.zeros(len(log), bool)
    return log.terminated & (goes_on | ~inner)


def _same_rows(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.reshape(len(first), -1), second.reshape(len(second), -1)
    same = (first == second).all(1)
    if first.dtype.kind == "f" and not same.all():
        rounding = np.maximum(_rounding(first, ~same), _rounding(second, ~same))
        same[~same] = (abs(first[~same] - second[~same]) <= rounding).all(1)
    return same


def _rounding(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """How far some rows of `values [N, D]` may be from what was rounded to give them."""
    sample, sizes = _thinned(values).astype(np.float64), abs(values[rows].astype(np.float64))
    leading = 10 ** np.floor(np.log10(abs(sample) + (sample == 0)))
    decimals, digits = _last_place(sample, range(10)), _last_place(sample / leading, range(2, 5))
    precision = max(1e-5, float(np.finfo(values.dtype).eps))
    return np.maximum(decimals, digits * sizes) / 2 + precision * sizes


def _last_place(sample: np.ndarray, places: range) -> np.ndarray:
    """For each column, 10⁻ᵈ for the fewest decimals d that write it exactly, or else 0."""
    fits = [np.isclose(sample.round(d), sample, rtol=2e-7, atol=0).all(0) / 10**d for d in places]
    return np.max(fits, axis=0)


def _thinned(rows: np.ndarray) -> np.ndarray:
    return rows[:: 1 + len(rows) // _SAMPLE]

"""Histogram statistics on a grid that follows the data.

The Max-Ent density on the atoms that matches the mean `hats` of some returns is that mean itself,
so it needs no solver, and it has the mean of those returns.
"""

import numpy as np
from scipy import sparse


def choose_atoms(values: np.ndarray, count: int) -> np.ndarray:
    """Every distinct value if there are at most `count`; else half quantiles, half even steps."""
    ordered = np.sort(values, axis=None)
    atoms = _distinct(ordered)
    if len(atoms) > count:
        quantiles = ordered[np.linspace(0, len(ordered) - 1, count // 2).astype(int)]
        atoms = _distinct(np.union1d(quantiles, np.linspace(atoms[0], atoms[-1], count // 2)))
    return atoms if len(atoms) > 1 else np.append(atoms, atoms + max(1, abs(atoms[0])))


def return_atoms(returns: np.ndarray, count: int, low: float, high: float) -> np.ndarray:
    """Atoms for logged returns, with ever wider steps out to the possible ones, `[low, high]`."""
    atoms = choose_atoms(returns, count // 2)
    first, last = atoms[0], atoms[-1]
    tail = (last - first) * np.geomspace(0.01, 100, count // 12)
    even = np.linspace(first, last, count - len(atoms))
    low, high = min(low, first), max(high, last)
    atoms = np.concatenate([atoms, even, first - tail, last + tail])
    return _distinct(np.sort(atoms.clip(low, high)))


def hats(values: np.ndarray, atoms: np.ndarray) -> sparse.csr_array:
    """Values `[N]` shared linearly between their neighbouring atoms, `[N, A]`.

    Several draws `[N, K]` of each value share its weight equally.
    """
    values = values if values.ndim == 2 else values[:, None]
    rows, draws = values.shape
    below = (np.searchsorted(atoms, values, side="right") - 1).clip(0, len(atoms) - 2)
    upper = ((values - atoms[below]) / np.diff(atoms)[below]).clip(0, 1)
    weights = np.stack([1 - upper, upper], -1).ravel() / draws
    columns = np.stack([below, below + 1], -1).ravel()
    starts = np.arange(rows + 1) * 2 * draws
    return sparse.csr_array((weights, columns, starts), shape=(rows, len(atoms)))


def membership(cells: np.ndarray, count: int) -> sparse.csr_array:
    """The matrix `[count, N]` that sums rows within their cells."""
    ones, starts = np.ones(len(cells)), np.arange(len(cells) + 1)
    return sparse.csc_array((ones, cells, starts), shape=(count, len(cells))).tocsr()


def cramer_basis(atoms: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """A map `[A, B]` of distributions under which squared distance approximates ∫(F - G)².

    Coordinate b is the mean of the CDF between two edges, times the root of that bin's share of
    the range. So squared error against a sample is its CRPS, and the returns' units drop out.
    """
    widths = np.diff(edges)
    return ((edges[1:] - atoms[:, None]) / widths).clip(0, 1) * np.sqrt(widths / widths.sum())


def _distinct(ordered: np.ndarray) -> np.ndarray:
    """Without the values that differ from the one before only by rounding."""
    rounding = 1e-12 * np.abs(ordered[[0, -1]]).max()
    return ordered[np.diff(ordered, prepend=-np.inf) > rounding]

"""The multipliers whose density has given moments."""

import numpy as np
from scipy.optimize import linprog
from scipy.special import log_softmax, logsumexp

from vaml.maxent.density.newton import Dual, NoFiniteSolution, minimise


def match_moments(
    moments: np.ndarray, table: np.ndarray, base: np.ndarray, check: bool
) -> np.ndarray:
    """The multipliers `[cells, K]` that tilt `base [A]` to `moments` of `table [A, K]`."""
    # Whitening makes the solver blind to the statistics' scale and to redundancy among them.
    centre = base @ table
    scale = np.abs(table - centre).max(0).clip(min=1e-300)
    weighted = np.sqrt(base)[:, None] * (table - centre) / scale
    _, spreads, axes = np.linalg.svd(weighted, full_matrices=False)
    kept = spreads > 1e-12 * spreads[0]
    whiten = (axes[kept] / spreads[kept, None] / scale).T
    table, moments = (table - centre) @ whiten, (moments - centre) @ whiten

    for cell, target in enumerate(moments if check else ()):
        if not _is_interior(target, table):
            raise NoFiniteSolution(
                f"No finite multipliers fit cell {cell}: its returns are too few or too "
                "concentrated for these statistics. Use fewer statistics, or a prior above 0."
            )

    def dual(multipliers: np.ndarray, cells: np.ndarray) -> Dual:
        logits = multipliers @ table.T + np.log(base)
        probs = np.exp(log_softmax(logits, -1))
        mean = probs @ table
        hessian = (
            np.stack([table.T * row @ table for row in probs]) - mean[:, :, None] * mean[:, None]
        )
        gradient = mean - moments[cells]
        step = -np.linalg.solve(hessian + 1e-13 * np.eye(table.shape[1]), gradient[..., None])
        value = logsumexp(logits, -1) - (multipliers * moments[cells]).sum(-1)
        return Dual(value, gradient, step[..., 0])

    return minimise(dual, np.zeros_like(moments)) @ whiten.T


def _is_interior(moments: np.ndarray, table: np.ndarray) -> bool:
    """Whether a mixture with these moments can give weight to the base measure, whose are 0."""
    rows = np.vstack([table, np.zeros(table.shape[1])])
    base_weight = np.eye(1, len(rows), len(table))[0]
    mixture = linprog(-base_weight, A_eq=[*rows.T, np.ones(len(rows))], b_eq=[*moments, 1])
    return bool(mixture.success and -mixture.fun > 1e-9)

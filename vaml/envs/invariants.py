"""Identities that real observations obey and simulated ones drift away from."""

import torch
from torch import Tensor

_EXACT = 1e-4  # The most that an identity may be off, in standard deviations.
_ROWS_PER_TERM = 10
_RIDGE = 1e-3


class Invariants:
    """The identities Σ_j a_j x_j + b_j x_j² = c that hold in all of `states` `[N, D]`.

    Examples are cos² + sin² = 1, a unit quaternion, and shares that add up to one. A model's noise
    breaks them a little at each step, and takes rollouts where it has never seen data. Only the
    first `continuous` coordinates take part, and of those only the ones with over two values.
    """

    def __init__(self, states: Tensor, continuous: int) -> None:
        values = states[:, :continuous].unique(dim=0).double() if continuous else states[:1, :0]
        self.columns = ((values.sort(0).values.diff(dim=0) > 0).sum(0) > 1).nonzero()[:, 0]
        self.count = 0
        if not 0 < 2 * len(self.columns) * _ROWS_PER_TERM <= len(values):
            return
        values = values[:, self.columns]
        centre, unit = values.mean(0), values.std(0, correction=0)
        scaled = (values - centre) / unit
        terms = torch.cat([scaled, scaled.square() - 1], 1)
        variances, directions = torch.linalg.eigh(terms.T @ terms / len(terms))
        weights = directions[:, variances < _EXACT**2].T
        self.count = len(weights)
        self.centre, self.unit = centre.to(states), unit.to(states)
        self.linear, self.square = weights.to(states).chunk(2, 1)
        self.ridge = _RIDGE * torch.eye(self.count).to(states)

    def restore(self, states: Tensor) -> Tensor:
        """States `[N, D]` after one Gauss-Newton step towards the nearest that obey them."""
        if not self.count:
            return states
        scaled = (states[:, self.columns] - self.centre) / self.unit
        errors = scaled @ self.linear.T + (scaled.square() - 1) @ self.square.T
        slopes = torch.addcmul(self.linear, self.square, scaled[:, None], value=2)
        shares = torch.linalg.solve_ex(slopes @ slopes.mT + self.ridge, errors).result
        return states.index_add(1, self.columns, (shares[:, None] @ slopes)[:, 0] * -self.unit)

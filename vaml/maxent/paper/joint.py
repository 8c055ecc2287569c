"""The paper's density, normalised over states and returns together."""

from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from vaml.errors import VamlError
from vaml.maxent.density.modules import CellDensity
from vaml.maxent.density.newton import NoFiniteSolution
from vaml.maxent.density.statistics import Moments
from vaml.maxent.density.support import Support
from vaml.maxent.paper.evaluation import CellSums, has_solution, solve, variance_bound


class JointDensity(CellDensity):
    """The paper's model: features g·1[s in cell], normalised over states and returns together.

    Nothing ties a cell's mass to its share of the samples, so E[g | s] is biased, and changes
    when a constant is added to the returns. `CellDensity` with `Moments(1)` has neither fault.
    """

    cell_of_state: Tensor

    def __init__(self, cell_of_state: ArrayLike, support: Support) -> None:
        cells = torch.tensor(np.asarray(cell_of_state))
        if cells.min() < 0 or not cells.bincount().all():
            raise VamlError("Number the cells from 0, and give each of them at least one state.")
        super().__init__(self._cell, int(cells.max()) + 1, Moments(1), support)
        self.register_buffer("cell_of_state", cells)

    @torch.no_grad()
    def fit(self, states: ArrayLike, returns: ArrayLike, prior: float = 0.0) -> Self:
        """Algorithm 1."""
        if prior:
            raise VamlError("The paper's model takes no prior. Use CellDensity.")
        sums = self._sums(states, returns)
        if not has_solution(sums, self.support):
            raise NoFiniteSolution(
                "No finite multipliers fit these returns: they all lie on the support's edge, or a "
                "cell is empty on a support of one sign. Widen the support or merge the cell."
            )
        multipliers, _ = solve(CellSums(*np.array(sums)[:, None]), self.support)
        self.multipliers.copy_(torch.from_numpy(multipliers.T))
        return self

    def bound(
        self, states: ArrayLike, returns: ArrayLike, delta: float = 0.1, form: str = "corrected"
    ) -> float:
        """The term B that Theorem 1 adds to the training loss; see `evaluation.rademacher`."""
        multipliers = self.multipliers.numpy(force=True)[:, 0]
        sums = self._sums(states, returns)
        return float(variance_bound(multipliers, sums, self.support, delta, form))

    def _cell(self, states: Tensor) -> Tensor:
        return self.cell_of_state[states]

    def _sums(self, states: ArrayLike, returns: ArrayLike) -> CellSums:
        cell_of_state = self.cell_of_state.numpy(force=True)
        return CellSums.of(cell_of_state, *self.check_samples(states, returns))

    def _log_partition(self, multipliers: Tensor) -> Tensor:
        per_cell = super()._log_partition(self.multipliers)
        return per_cell[self.cell_of_state].logsumexp(0)

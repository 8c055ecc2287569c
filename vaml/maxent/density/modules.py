"""Max-Ent return densities as torch modules: p(g | s) ∝ exp(λ(s)·T(g))."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from vaml.errors import VamlError
from vaml.maxent.atoms import hats, membership
from vaml.maxent.density.matching import match_moments
from vaml.maxent.density.newton import NoFiniteSolution
from vaml.maxent.density.statistics import Histogram, Statistics
from vaml.maxent.density.support import Support
from vaml.maxent.distribution import ReturnDistribution


class ReturnDensity(nn.Module):
    """`network` maps states to the multipliers `[..., K]` of the K `statistics`."""

    points: Tensor
    log_weights: Tensor

    def __init__(self, network: nn.Module, statistics: Statistics, support: Support) -> None:
        super().__init__()
        if isinstance(statistics, Histogram):
            support = support.in_pieces(statistics.bins)
        self.network, self.statistics, self.support = network, statistics, support
        self.register_buffer("points", torch.tensor(support.points), persistent=False)
        self.register_buffer("log_weights", torch.tensor(support.weights).log(), persistent=False)

    def forward(self, states: Tensor) -> ReturnDistribution:
        return ReturnDistribution(self.points, self._logits(self.network(states)).softmax(-1))

    def nll(self, states: Tensor, returns: Tensor) -> Tensor:
        """-log p(g | s) of each sample, `[N]`."""
        multipliers = self.network(states)
        return self._log_partition(multipliers) - (multipliers * self.statistics(returns)).sum(-1)

    def check_samples(self, states: ArrayLike, returns: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The samples as arrays, if there is one return on the support for each state."""
        states, returns = np.asarray(states), np.asarray(returns, np.float64)
        if returns.shape != states.shape[:1] or not len(returns):
            raise VamlError(
                f"Expected one return for each of at least one state; got states of shape "
                f"{states.shape} and returns of shape {returns.shape}."
            )
        self.support.check(returns)
        return states, returns

    def _log_partition(self, multipliers: Tensor) -> Tensor:
        return self._logits(multipliers).logsumexp(-1)

    def _logits(self, multipliers: Tensor) -> Tensor:
        return multipliers.to(self.points) @ self.statistics(self.points).T + self.log_weights


class _CellTable(nn.Module):
    def __init__(self, aggregation: Callable[[Tensor], Tensor], cells: int, size: int) -> None:
        super().__init__()
        self.aggregation = aggregation
        self.multipliers = nn.Parameter(torch.zeros(cells, size, dtype=torch.float64))

    def forward(self, states: Tensor) -> Tensor:
        return self.multipliers[self.aggregation(states)]


class CellDensity(ReturnDensity):
    """One density for each cell. `aggregation` numbers the cell of each state, from 0."""

    network: _CellTable

    def __init__(
        self,
        aggregation: Callable[[Tensor], Tensor],
        cells: int,
        statistics: Statistics,
        support: Support,
    ) -> None:
        size = statistics(torch.tensor(support.low, dtype=torch.float64)).shape[-1]
        super().__init__(_CellTable(aggregation, cells, size), statistics, support)

    @property
    def multipliers(self) -> Tensor:
        """λ, `[cells, K]`."""
        return self.network.multipliers

    @torch.no_grad()
    def fit(self, states: ArrayLike, returns: ArrayLike, prior: float = 0.0) -> Self:
        """Match each cell's mean statistics exactly, by Newton's method.

        `prior` adds that many uniform samples to every cell, so that a solution always exists.
        A cell without samples stays uniform.
        """
        states, returns = self.check_samples(states, returns)
        cells = self.network.aggregation(torch.tensor(states, device=self.points.device)).cpu()
        table = self.statistics(self.points).numpy(force=True)
        base = self.support.weights / self.support.weights.sum()
        total = membership(cells.numpy(), len(self.multipliers))
        counts = total.sum(1)[:, None]
        priors = np.where(counts > 0, prior, 1.0)

        def solve(sums: np.ndarray) -> Tensor:
            moments = (sums + priors * (base @ table)) / (counts + priors)
            return torch.tensor(match_moments(moments, table, base, check=prior <= 0))

        try:
            self.multipliers.copy_(solve(total @ self.statistics(torch.tensor(returns)).numpy()))
        except NoFiniteSolution:
            if prior <= 0:
                raise
            # The returns are sharper than the support's points, so they move to their neighbours.
            self.multipliers.copy_(solve(total @ hats(returns, self.support.points) @ table))
        return self

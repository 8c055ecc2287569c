"""How much the log says about each state, and what follows for estimates where it says little."""

import numpy as np
import torch
from torch import Tensor, nn

from vaml.maxent.atoms import hats
from vaml.maxent.estimate.growth import grow
from vaml.maxent.partition import Partition
from vaml.registry import register

MOST_UNKNOWN = 0.05  # A return of which a larger share lies beyond the log gets no estimate.
RARE = 5  # Fewer visits than this show too little of a state's spread.


@register("returns", "evidence")
class Evidence(nn.Module):
    """For each cell of a partition, its logged steps and the `unknown` share of its return.

    That share is the mean discount left on reaching a cut with nothing to continue from.
    `reported` gives it for the model's own cells.
    """

    def __init__(
        self, partition: Partition, counts: Tensor, unknown: Tensor, reported: Tensor
    ) -> None:
        super().__init__()
        self.partition, self.reported = partition, reported.numpy()
        self.counts, self.unknown = np.append(counts.numpy(), 0), np.append(unknown.numpy(), 0)

    @classmethod
    def of(cls, states: np.ndarray, unknown: np.ndarray, reported: Partition) -> Evidence:
        """From each logged step's state and unknown share."""
        if states.ndim == 1:
            numbers = np.arange(states.max() + 1)
            partition = Partition.of_states(numbers, numbers)
        elif unknown.any():
            least_rows = int(np.clip(len(states) // 100, 1, 10))
            partition = Partition.of_leaves(grow(states, unknown, 64, least_rows=least_rows))
        else:
            partition = reported
        counts = np.bincount(partition.apply_to(states), minlength=partition.size)
        shares = (cell_means(unknown, cells.apply_to(states)) for cells in (partition, reported))
        return cls(partition, torch.tensor(counts), *map(torch.tensor, shares))


def cell_means(values: np.ndarray, cells: np.ndarray) -> np.ndarray:
    return np.bincount(cells, values) / np.bincount(cells).clip(min=1)


def widened(
    probs: np.ndarray, atoms: np.ndarray, cells: np.ndarray, returns: np.ndarray
) -> np.ndarray:
    """`probs [cells, A]`, in which each rare cell has had one more visit.

    That visit strays from the cell's mean as the `returns [N]` of other cells do from theirs.
    """
    visits = np.bincount(cells)
    rare, common = np.flatnonzero(visits < RARE), visits[cells] >= RARE
    if not len(rare) or common.sum() < 2 * RARE:
        return probs
    residuals = (returns - cell_means(returns, cells)[cells])[common]
    strays = np.array([part.mean() for part in np.array_split(np.sort(residuals.repeat(4)), 32)])
    extra = hats((probs[rare] @ atoms)[:, None] + strays - strays.mean(), atoms).toarray()
    probs = probs.copy()
    if np.ptp(strays) > 1e-9 * np.ptp(atoms):
        probs[rare] += (extra - probs[rare]) / (visits[rare, None] + 1)
    return probs

"""The fixed point of the projected distributional Bellman operator on logged transitions."""

import numpy as np
from scipy import sparse

from vaml.maxent.atoms import choose_atoms, hats, membership
from vaml.maxent.estimate.steps import Steps

_REWARD_LEVELS = 32


class BellmanOperator:
    """η(s) ← the distribution of r + γ·η(s') over the logged steps from s, put on the atoms.

    The steps are `on_cells`. A cell that no step leaves has the mean η of all steps. Rewards are
    shared between a few levels as returns are between atoms, so means stay exact.
    """

    def __init__(self, steps: Steps, atoms: np.ndarray) -> None:
        cells, arrivals = steps.states, steps.next_states
        visits = np.bincount(cells)
        self._atoms, self._shares = atoms, visits / len(cells)
        self._horizon = 1 / (1 - steps.discounts.mean() + 1e-9)
        count, ends = len(visits), steps.discounts == 0
        terminal = membership(cells[ends], count) @ hats(steps.rewards[ends], atoms)
        self._terminal = terminal.toarray() / visits.clip(min=1)[:, None]

        self._terms = []
        if ends.all():
            return
        cells, arrivals, rewards = cells[~ends], arrivals[~ends], steps.rewards[~ends]
        levels = choose_atoms(rewards, _REWARD_LEVELS)
        shares = hats(rewards, levels).tocsc()
        shares.eliminate_zeros()
        for level, reward in enumerate(levels):
            paid = slice(*shares.indptr[level : level + 2])
            rows, weights = shares.indices[paid], shares.data[paid]
            sources, source = np.unique(cells[rows], return_inverse=True)
            entries = weights / visits[cells[rows]], (source, arrivals[rows] % (count + 1))
            moves = sparse.csr_array(entries, shape=(len(sources), count + 1))
            shift = hats(reward + steps.discounts.max() * atoms, atoms).T.tocsr()
            self._terms.append((sources, moves, shift))

    def fixed_point(self, start: np.ndarray, tolerance: float) -> np.ndarray:
        """Iterate from `start [cells, A]` until within about `tolerance` in W1."""
        probs = start
        for sweep in range(1, int(50 * self._horizon) + len(start)):
            before, probs = probs, self(probs)
            if sweep % 8 == 0:
                change = np.abs((probs - before).cumsum(1)[:, :-1]) @ np.diff(self._atoms)
                if change.max() * self._horizon < tolerance:
                    break
        return probs

    def __call__(self, probs: np.ndarray) -> np.ndarray:
        probs = np.vstack([probs, self._shares @ probs])
        backed_up = self._terminal.copy()
        for sources, moves, shift in self._terms:
            backed_up[sources] += (shift @ (moves @ probs).T).T
        return backed_up

    @property
    def work(self) -> float:
        """Roughly, the multiplications that `fixed_point` takes."""
        sweep = sum(moves.nnz + 8 * len(sources) for sources, moves, _ in self._terms)
        return 10 * self._horizon * (sweep + len(self._terminal)) * len(self._atoms)

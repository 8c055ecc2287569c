"""Progressive factorisation by CRPS: split the cell whose split lowers it most, and repeat."""

import numpy as np
import torch
from scipy import sparse
from sklearn.tree import DecisionTreeRegressor

from vaml.maxent.atoms import membership
from vaml.maxent.partition import Tree


def grow(
    states: np.ndarray,
    targets: np.ndarray,
    leaves: int,
    *,
    weights: np.ndarray | None = None,
    least_rows: int = 1,
    rng: np.random.Generator | None = None,
) -> Tree:
    """A tree on `states [N, D]` for `targets [N, B]` in the Cramér basis.

    There CRPS is squared error, so a regression tree does the search. With `rng`, each coordinate
    offers one random threshold instead of its best.
    """
    # scikit-learn works in float32, and rounding keeps the units of the returns out of its ties.
    centre, scale = states.mean(0), states.std(0)
    scale[scale == 0] = 1
    regressor = DecisionTreeRegressor(
        splitter="random" if rng else "best",
        max_leaf_nodes=max(leaves, 2),
        min_samples_leaf=least_rows,
        min_impurity_decrease=1e-12,
        random_state=rng.integers(2**31) if rng else 0,
    )
    grown = regressor.fit((states - centre) / scale, targets.round(6), weights).tree_
    columns = grown.feature.clip(min=0)
    thresholds = grown.threshold * scale[columns] + centre[columns]
    return Tree(*map(torch.tensor, (columns, thresholds, grown.children_left))).pruned(leaves)


class Ancestry:
    """How far each leaf of a tree can be trusted, from the episodes whose rows reach it."""

    def __init__(self, tree: Tree, cells: np.ndarray, episodes: np.ndarray) -> None:
        parents = np.append(tree.parents(), -1)
        paths = [np.flatnonzero(tree.left < 0)]
        while (above := parents[paths[-1]]).max() >= 0:
            paths.append(above)
        self._paths = np.stack(paths, 1)  # [leaves, depth], from leaf to root and then -1.
        self._nodes = len(tree.left)

        self._descendants = self._along_paths(np.ones(self._paths.shape)).T.tocsr()
        visits = membership(cells, len(self._paths)) @ membership(episodes, episodes.max() + 1).T
        self._episodes = np.diff((self._descendants @ visits).indptr)
        self._rows = self._descendants @ visits.sum(1)

    def shrunk(self, sums: np.ndarray, strength: float) -> np.ndarray:
        """Leaf means from leaf `sums [leaves, B]`, each drawn towards its ancestors.

        p(node) = w·mean(node) + (1 - w)·p(parent), where w = episodes / (episodes + strength).
        """
        trust = self._episodes / (self._episodes + strength)
        trust[0] = 1
        trust = trust[self._paths]
        passed_on = np.cumprod(np.insert(1 - trust[:, :-1], 0, 1, axis=1), axis=1)
        weights = trust * passed_on / self._rows[self._paths].clip(min=1)
        return self._along_paths(weights) @ (self._descendants @ sums)

    def _along_paths(self, values: np.ndarray) -> sparse.csr_array:
        leaves, depths = np.nonzero(self._paths >= 0)
        entries = values[leaves, depths], (leaves, self._paths[leaves, depths])
        return sparse.csr_array(entries, shape=(len(self._paths), self._nodes))

"""State aggregations as tensors."""

import numpy as np
import torch
from torch import Tensor, nn

from vaml.registry import register


@register("returns", "tree")
class Tree(nn.Module):
    """Node n sends x to `left[n]` if `x[columns[n]] <= thresholds[n]`, else to `left[n] + 1`.

    Leaves have `left` of -1. Nodes are numbered in the order in which they were grown.
    """

    columns: Tensor
    thresholds: Tensor
    left: Tensor

    def __init__(self, columns: Tensor, thresholds: Tensor, left: Tensor) -> None:
        super().__init__()
        self.register_buffer("columns", columns, persistent=False)
        self.register_buffer("thresholds", thresholds, persistent=False)
        self.register_buffer("left", left, persistent=False)

    def forward(self, states: Tensor) -> Tensor:
        """The leaf node `[N]` of each state `[N, D]`."""
        nodes = torch.zeros(len(states), dtype=torch.long, device=states.device)
        rows = torch.arange(len(states), device=states.device)
        while len(rows := rows[self.left[nodes[rows]] >= 0]):
            at = nodes[rows]
            nodes[rows] = self.left[at] + (states[rows, self.columns[at]] > self.thresholds[at])
        return nodes

    def pruned(self, leaves: int) -> Tree:
        """The tree as it was when it had this many leaves."""
        nodes = 2 * leaves - 1
        left = self.left.where(self.left < nodes, -1)
        return Tree(self.columns[:nodes], self.thresholds[:nodes], left[:nodes])

    def parents(self) -> np.ndarray:
        """Of each node; -1 for the root."""
        left = self.left.numpy(force=True)
        inner = np.flatnonzero(left >= 0)
        parents = np.full(len(left), -1)
        parents[left[inner]] = parents[left[inner] + 1] = inner
        return parents


@register("returns", "partition")
class Partition(nn.Module):
    """Numbers the cell of each state: `cells[state]`, or with a tree, `cells[tree(state)]`."""

    cells: Tensor

    def __init__(self, cells: Tensor, tree: Tree | None = None) -> None:
        super().__init__()
        self.register_buffer("cells", cells, persistent=False)
        self.tree = tree
        self.size = int(cells.max()) + 1

    @classmethod
    def of_states(cls, states: np.ndarray, cells: np.ndarray) -> Partition:
        """Puts these numbered states in these cells, and any other in cell -1."""
        table = np.full(states.max() + 2, -1)
        table[states] = cells
        return cls(torch.from_numpy(table))

    @classmethod
    def of_leaves(cls, tree: Tree) -> Partition:
        is_leaf = tree.left < 0
        return cls((is_leaf.cumsum(0) - 1).where(is_leaf, -1), tree)

    def forward(self, states: Tensor) -> Tensor:
        if self.tree is None:
            return self.cells[states.clamp(-1, len(self.cells) - 1)]
        return self.cells[self.tree(states)]

    def apply_to(self, states: np.ndarray) -> np.ndarray:
        return self(torch.from_numpy(states)).numpy()

    def reordered(self, order: np.ndarray) -> Partition:
        """The same cells, with `order[k]` as cell k."""
        numbers = torch.from_numpy(np.append(np.argsort(order), -1))
        return Partition(numbers[self.cells], self.tree)

    def boxes(self, dimensions: int) -> np.ndarray:
        """Each cell's region `low < x <= high`, as `[cells, 2, dimensions]`. Needs a tree."""
        tree = self.tree
        assert tree is not None
        boxes = np.full((len(tree.left), 2, dimensions), [[-np.inf], [np.inf]])
        for node, parent in enumerate(tree.parents()[1:], start=1):
            side = int(node == tree.left[parent])
            boxes[node] = boxes[parent]
            boxes[node, side, int(tree.columns[parent])] = tree.thresholds[parent].item()
        return boxes[self.cells.argsort()[-self.size :].tolist()]

"""Guarding the saved agent against a late collapse."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

_EPISODES, _STEPS = 3, 2000  # The least that a stretch of episodes holds.


class BestAgent:
    """Chooses the weights to save by the training episodes that they played.

    Those are the weights that ended the last episode, unless the last stretch of episodes is
    clearly worse than the best one: by twice what luck explains, and by a fiftieth of all that was
    gained. Then they are the weights that ended the best stretch.
    """

    def __init__(self) -> None:
        self.stretch: list[tuple[float, int]] = []  # Returns and lengths.
        self.variance = 0.0  # Of a return, from the differences between recent neighbours.
        self.worst, self.best, self.best_floor = np.inf, -np.inf, -np.inf
        self.best_weights: dict[str, Tensor] | None = None
        self.stand_in: dict[str, Tensor] | None = None  # None until there is a whole stretch.

    def record(self, agent: nn.Module, total: float, length: int) -> None:
        """Count an episode that the agent has just played to its end."""
        if self.stretch:
            self.variance += 0.1 * ((total - self.stretch[-1][0]) ** 2 / 2 - self.variance)
        self.stretch.append((total, length))
        steps = sum(length for _, length in self.stretch)
        while len(self.stretch) > _EPISODES and steps - self.stretch[0][1] >= _STEPS:
            steps -= self.stretch.pop(0)[1]
        if len(self.stretch) < _EPISODES or steps < _STEPS:
            return
        returns = np.array([total for total, _ in self.stretch])
        mean, error = float(returns.mean()), float(returns.std(ddof=1) / len(returns) ** 0.5)
        self.worst = min(self.worst, mean)
        latest = copy_of_state(agent)
        if mean - error > self.best_floor:  # A steady stretch beats one with a lucky episode.
            self.best, self.best_floor, self.best_weights = mean, mean - error, latest
        margin = max(2 * (self.variance / len(returns)) ** 0.5, 0.02 * (self.best - self.worst))
        self.stand_in = self.best_weights if mean < self.best - margin else latest

    def state_dict(self) -> dict[str, Any]:
        return dict(vars(self))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        vars(self).update(state)


def copy_of_state(module: nn.Module) -> dict[str, Tensor]:
    return {name: tensor.clone() for name, tensor in module.state_dict().items()}


@contextmanager
def with_state(module: nn.Module, state: Mapping[str, Tensor] | None) -> Iterator[None]:
    """Give a module other weights for a while, or with None leave it as it is."""
    own = state and copy_of_state(module)
    if state:
        module.load_state_dict(state)
    try:
        yield
    finally:
        if own:
            module.load_state_dict(own)

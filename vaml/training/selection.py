"""Guarding the saved agent against a late collapse."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from torch import Tensor, nn

_FIRST_STEP = 5000  # Until then every step is needed for exploring.
_SHARE, _SHARE_IF_SAFE = 0.3, 0.1  # Of the later steps.
_EPISODES, _STEPS = 2, 500  # The least that a trial holds.


class BestAgent:
    """Chooses the weights to save by trials: training episodes without noise or updates.

    A trial is clearly worse than the best one if it falls short by twice what luck explains, and
    by a fiftieth of all that was gained. Until one is, the newest weights are saved. After that
    untried weights are a gamble, and `stand_in` is the newest that were not clearly worse.
    """

    def __init__(self) -> None:
        self.trial_steps = 0
        self.variance = 0.0  # Of one policy's returns, over recent trials.
        self.worst, self.best, self.best_floor = np.inf, -np.inf, -np.inf
        self.has_collapsed = False
        self.best_weights: dict[str, Tensor] | None = None

    @property
    def stand_in(self) -> dict[str, Tensor] | None:
        return self.best_weights if self.has_collapsed else None

    def is_due(self, steps: int, can_fail: bool) -> bool:
        """Trials cost learning, and collapses are rarer where no episode can end early."""
        return self.trial_steps < (_SHARE if can_fail else _SHARE_IF_SAFE) * (steps - _FIRST_STEP)

    def suffices(self, episodes: int, steps: int) -> bool:
        return episodes >= _EPISODES and steps >= _STEPS

    def record(self, agent: nn.Module, returns: list[float], steps: int) -> None:
        """Count a trial that the agent has just played."""
        mean, variance = float(np.mean(returns)), float(np.var(returns, ddof=1))
        self.variance += (0.3 if self.trial_steps else 1) * (variance - self.variance)
        self.trial_steps, self.worst = self.trial_steps + steps, min(self.worst, mean)
        floor = mean - (variance / len(returns)) ** 0.5
        if floor > self.best_floor:  # A steady trial beats one with a lucky episode.
            self.best, self.best_floor = mean, floor
        margin = max(2 * (self.variance / len(returns)) ** 0.5, 0.02 * (self.best - self.worst))
        if mean < self.best - margin:
            self.has_collapsed = True
        elif floor >= self.best_floor - margin / 2:
            self.best_weights = copy_of_state(agent)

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

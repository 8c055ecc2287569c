"""The GridWorld of Zamboni, Metelli and Restelli (2023)."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from numpy.typing import ArrayLike
from scipy.special import erf, erfinv

from vaml.errors import check_positive

UP, LEFT, RIGHT = range(3)
_MASS_BELOW_ONE = erf(1 / np.sqrt(2))


class GridWorld(gymnasium.Env):
    """Four rows: from the bottom, floor, traps, floor and goals. Side walls block moves.

    States number the lower floor and then the upper one. Moving up ends the episode, and pays -R in
    a trap and R at a goal, where R is a standard normal truncated to [0, 1]. Traps and goals have
    no numbers, so that last step repeats its observation.
    """

    def __init__(self, width: int = 8) -> None:
        check_positive(width=width)
        self.width = width
        self.observation_space = spaces.Discrete(2 * width)
        self.action_space = spaces.Discrete(3)
        self._state = 0

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self._state = int(self.np_random.integers(2 * self.width))
        return self._state, {}

    def step(self, action: int) -> tuple[int, float, bool, bool, dict[str, Any]]:
        floor, column = divmod(self._state, self.width)
        if action == UP:
            size = float(np.sqrt(2) * erfinv(_MASS_BELOW_ONE * self.np_random.random()))
            return self._state, size if floor else -size, True, False, {}
        column = min(column + 1, self.width - 1) if action == RIGHT else max(column - 1, 0)
        self._state = floor * self.width + column
        return self._state, 0.0, False, False, {}

    def return_cdf(self, returns: ArrayLike, gamma: float) -> np.ndarray:
        """The exact P(G ≤ g | s) `[states, len(returns)]` under the uniform policy.

        G = ±γᵏR, where the number k of sideways moves has probability (1/3)(2/3)ᵏ.
        """
        moves = np.arange(100)[:, None]

        def upper_floor(returns: np.ndarray) -> np.ndarray:
            sizes = (returns / gamma**moves).clip(0, 1)
            return ((2 / 3) ** moves / 3 * erf(sizes / np.sqrt(2))).sum(0) / _MASS_BELOW_ONE

        returns = np.asarray(returns, np.float64)
        return np.repeat([1 - upper_floor(-returns), upper_floor(returns)], self.width, axis=0)

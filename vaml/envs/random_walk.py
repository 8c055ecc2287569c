"""The random walk of the VAML paper's Section 5.2."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

_MOVES = {-1: 0.1, 0: 0.2, 1: 0.175, 2: 0.175, 3: 0.175, 4: 0.175}


class RandomWalk(gymnasium.Env):
    """25 states in a row. An action, left or right, moves up to four states that way, or slips.

    The paper gives no reward or boundary rule. Ours pays 1 in states 5 to 16, and stops at walls.
    `P` is laid out as in Gymnasium's toy-text tasks.
    """

    def __init__(self) -> None:
        self.observation_space, self.action_space = Discrete(25), Discrete(2)
        self.P = {
            state: {
                action: [
                    (chance, min(max(state + way * move, 0), 24), float(5 <= state <= 16), False)
                    for move, chance in _MOVES.items()
                ]
                for action, way in enumerate([-1, 1])
            }
            for state in range(25)
        }

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[int, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = int(self.np_random.integers(25))
        return self.state, {}

    def step(self, action: Any) -> tuple[int, float, bool, bool, dict[str, Any]]:
        move = self.np_random.choice(len(_MOVES), p=np.array(list(_MOVES.values())))
        _, self.state, reward, _ = self.P[self.state][int(action)][move]
        return self.state, reward, False, False, {}

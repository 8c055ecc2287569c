"""Holding each action for several steps."""

import copy
from typing import Any

import gymnasium

from vaml.errors import check_positive


class Repeat(gymnasium.Wrapper, gymnasium.utils.RecordConstructorArgs):
    """Takes each action `times` times, or until the episode ends, and adds up the rewards."""

    def __init__(self, env: gymnasium.Env, times: int) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, times=times)
        super().__init__(env)
        check_positive(repeat=times)
        self.times = times

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        total: Any = 0.0
        for _ in range(self.times):
            observation, reward, terminated, truncated, info = self.env.step(copy.copy(action))
            total += reward
            if terminated or truncated:
                break
        return observation, total, terminated, truncated, info

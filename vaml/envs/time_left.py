"""Showing an agent how much of its episode is left."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vaml.spaces import Codec


class TimeLeft(gymnasium.Wrapper):
    """Adds the number of decisions left to each observation, and terminates when none is.

    It comes last in a vector or a Tuple, and as "time_left" in a Dict. A Discrete becomes a
    MultiDiscrete of two, and any other space a Dict with the key "observation".
    """

    def __init__(self, env: gymnasium.Env, limit: int) -> None:
        super().__init__(env)
        self.limit = self.left = limit
        inner: Any = env.observation_space
        finite = Codec(inner).finite
        self._clock = spaces.Discrete(limit + 1) if finite else spaces.Box(0, limit, ())
        is_vector = inner.shape is not None and len(inner.shape) <= 1
        match inner:
            case spaces.Box() if is_vector:
                dtype = np.result_type(inner.dtype, np.float32).type
                low, high = np.append(inner.low, dtype(0)), np.append(inner.high, dtype(limit))
                self.observation_space = spaces.Box(low, high, dtype=dtype)
            case spaces.Discrete() | spaces.MultiDiscrete() if is_vector:
                counts = [*Codec(inner).categories, limit + 1]
                self.observation_space = spaces.MultiDiscrete(
                    counts, start=[*np.ravel(inner.start), 0]
                )
            case spaces.Tuple():
                self.observation_space = spaces.Tuple([*inner, self._clock])
            case _:
                parts = inner.spaces if isinstance(inner, spaces.Dict) else {"observation": inner}
                self.observation_space = spaces.Dict(parts | {"time_left": self._clock})

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(**options)
        self.left = self.limit
        return self._with_time(observation), info

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        self.left -= 1
        over = self.left == 0
        return (
            self._with_time(observation),
            reward,
            terminated or over,
            truncated and not over,
            info,
        )

    def _with_time(self, observation: Any) -> Any:
        left = np.array(self.left, self._clock.dtype)
        match self.observation_space:
            case spaces.Tuple():
                return (*observation, left)
            case spaces.Dict():
                is_dict = isinstance(self.env.observation_space, spaces.Dict)
                return {
                    **(observation if is_dict else {"observation": observation}),
                    "time_left": left,
                }
        return np.append(observation, left).astype(self.observation_space.dtype)

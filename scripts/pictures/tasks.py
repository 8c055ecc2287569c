"""What the benchmark's tasks need beyond their ids."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Keep(gymnasium.ObservationWrapper):
    """Observes only some coordinates of a vector."""

    def __init__(self, env: gymnasium.Env, coordinates: tuple[int, ...]) -> None:
        super().__init__(env)
        self.coordinates, whole = list(coordinates), env.observation_space
        assert isinstance(whole, spaces.Box)
        low, high = self.observation(whole.low), self.observation(whole.high)
        self.observation_space = spaces.Box(low, high)

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation[self.coordinates]


class Static(gymnasium.Env):
    """Random frames of 64 × 64 × 3 that cost nothing to make, for measuring memory."""

    observation_space: Any = spaces.Box(0, 255, (64, 64, 3), np.uint8)
    action_space = spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        return self.step(0)[0], {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        frame = self.np_random.integers(256, size=(64, 64, 3), dtype=np.uint8)
        return frame, float(action), False, False, {}


gymnasium.register("Static-v0", "scripts.pictures.tasks:Static", max_episode_steps=500)
gymnasium.register(
    "Breakout-v1",
    "minatar.gym:BaseEnv",
    kwargs={"game": "breakout", "use_minimal_action_set": True},
)

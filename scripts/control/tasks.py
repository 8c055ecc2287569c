"""Two tasks with awkward rewards, for the suite: `env.id=scripts.control.tasks:Mixer-v0`."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Mixer(gymnasium.Env):
    """Hold three concentrations at zero. Random play drifts far, so costs span 1e-3 to 1e3.

    The ideal rule, a = REST - x / 2, scores about -0.26.
    """

    REST = np.array([0.2, 0.75, 0.6])
    observation_space, action_space = spaces.Box(-20, 20, (3,)), spaces.Box(0, 1, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-0.5, 0.5, 3)
        return self.state.astype("f"), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        reward = -float(self.state @ self.state)
        drift = 2 * (action - self.REST) + 0.02 * self.np_random.normal(size=3)
        self.state = np.clip(self.state + drift, -20, 20)
        return self.state.astype("f"), reward, False, False, {}


def offset_pendulum(offset: float = -1000.0) -> gymnasium.Env:
    pendulum = gymnasium.make("Pendulum-v1").unwrapped
    return gymnasium.wrappers.TransformReward(pendulum, lambda reward: float(reward) + offset)


gymnasium.register("Mixer-v0", f"{__name__}:Mixer", max_episode_steps=40)
gymnasium.register("OffsetPendulum-v0", f"{__name__}:offset_pendulum", max_episode_steps=200)

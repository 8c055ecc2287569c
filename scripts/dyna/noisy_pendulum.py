"""Pendulum in gusts of wind: `env.id=scripts.dyna.noisy_pendulum:NoisyPendulum-v0`."""

from typing import Any

import gymnasium
from gymnasium.envs.classic_control import PendulumEnv


class NoisyPendulum(PendulumEnv):
    """Before each step, the angular velocity gets normal noise. Full torque changes it by 0.3."""

    def __init__(self, noise: float = 0.2) -> None:
        super().__init__()
        self.noise = noise

    def step(self, action: Any) -> Any:
        self.state[1] += self.noise * self.np_random.normal()
        return super().step(action)


gymnasium.register("NoisyPendulum-v0", f"{__name__}:NoisyPendulum", max_episode_steps=200)

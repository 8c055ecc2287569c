"""Stable-Baselines3's DQN with the layers of `encoder=conv` on a grid, as a rival."""

from collections.abc import Callable
from typing import Any

import gymnasium
import numpy as np
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn


class Grid(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any) -> None:
        height, width, channels = observation_space.shape
        super().__init__(observation_space, 16 * (height - 2) * (width - 2))
        self.layer = nn.Conv2d(channels, 16, 3)

    def forward(self, grids: Tensor) -> Tensor:
        return self.layer(grids.permute(0, 3, 1, 2)).relu().flatten(1)


def train_dqn(
    make: Callable[[], gymnasium.Env], steps: int, seed: int, settings: dict[str, Any]
) -> Callable[[np.ndarray], int]:
    """The greedy policy after so many steps."""
    network = {"features_extractor_class": Grid, "net_arch": [128, 128]}
    agent = DQN("MlpPolicy", make(), policy_kwargs=network, seed=seed, device="cpu", **settings)
    agent.learn(steps)
    return lambda observation: int(agent.predict(observation, deterministic=True)[0])

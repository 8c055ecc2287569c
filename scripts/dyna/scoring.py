"""How both studies score a Stable-Baselines3 agent."""

from collections.abc import Callable

import gymnasium
import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy

_FIRST_SEED = 10_000  # Far from those of training.


def score(agent: BaseAlgorithm, make: Callable[[], gymnasium.Env], episodes: int) -> float:
    """The mean return of the greedy policy. Every agent meets the same start states."""
    env = make_vec_env(make, episodes, _FIRST_SEED)
    return float(np.mean(evaluate_policy(agent, env, episodes)[0]))

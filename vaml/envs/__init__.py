"""Real environments with distractors, and learned ones."""

import gymnasium

from vaml.envs.distractors import Distractors
from vaml.envs.make import make_env
from vaml.envs.model_env import ModelEnv, ModelVectorEnv
from vaml.envs.play import run_episodes

__all__ = ["Distractors", "ModelEnv", "ModelVectorEnv", "make_env", "run_episodes"]

gymnasium.register("vaml/GridWorld-v0", "vaml.envs.gridworld:GridWorld", max_episode_steps=50)
gymnasium.register("vaml/RandomWalk-v0", "vaml.envs.random_walk:RandomWalk", max_episode_steps=100)

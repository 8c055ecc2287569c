"""PPO trained only inside a default `ModelEnv`, beside PPO trained in the real task.

Both are scored in the real task. Finished runs are not run again.
"""

import json
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import gymnasium
import pandas as pd
import torch
from omegaconf import DictConfig
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnv

from scripts.dyna.scoring import score
from scripts.study import read_options
from vaml.envs import make_env
from vaml.envs.sb3 import ModelVecEnv
from vaml.storage import write_json


def learned_env(config: DictConfig, seed: int) -> ModelVecEnv:
    run = Path(config.out, f"world-{seed}")
    options = [f"env.id={config.env}", f"steps={config.real_steps}", f"seed={seed}", f"out={run}"]
    options += ["resume=true", "trainer.progress=false", "evaluation.curve_episodes=0"]
    command = [sys.executable, "-m", "vaml", "train", *options]
    subprocess.run(command, check=True)
    return ModelVecEnv(run, config.envs)


def train_ppo(config: DictConfig, env: VecEnv, seed: int) -> PPO:
    return PPO("MlpPolicy", env, seed=seed, device="cpu", **config.ppo).learn(config.steps)


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    make: Callable[[], gymnasium.Env] = partial(make_env, config.env)
    paths = {seed: Path(config.out, f"{seed}.json") for seed in config.seeds}
    for seed, path in paths.items():
        if not path.exists():
            learned = learned_env(config, seed)
            result = {"seed": seed, "episode_steps": learned.env.time_limit}
            for name, env in [("real", make_vec_env(make, config.envs)), ("inside", learned)]:
                result[name] = score(train_ppo(config, env, seed), make, config.episodes)
            write_json(path, result)
    results = pd.DataFrame(json.loads(path.read_bytes()) for path in paths.values())
    print(results.to_string(index=False, float_format="{:.0f}".format))


if __name__ == "__main__":
    main(read_options(__file__))

"""Train Stable-Baselines3's SAC only inside a run's `ModelEnv`, and score it in the real task."""

from functools import partial
from typing import Any

import hydra
import torch
from omegaconf import DictConfig
from stable_baselines3 import SAC

import vaml
from vaml.envs import make_env, run_episodes


@hydra.main("conf", "in_model", version_base="1.3")
def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    env = vaml.ModelEnv(vaml.load_world(config.run))
    options = {"learning_rate": 1e-3, "policy_kwargs": {"net_arch": [config.width] * 2}}
    sac = SAC("MlpPolicy", env, seed=config.seed, device="cpu", **options).learn(config.steps)

    def policy(observation: Any) -> Any:
        return sac.predict(observation, deterministic=True)[0]

    returns = run_episodes(partial(make_env, config.env), policy, 100, config.seed).returns()
    print(f"{config.run}: return {returns.mean():.0f}, from rollouts of {env.time_limit} steps")


if __name__ == "__main__":
    main()

"""Stable-Baselines3's SAC, trained in a real environment or only inside a run's `ModelEnv`.

It is scored in the real environment, and leaves a folder that `vaml report` reads.
"""

import time
from functools import partial
from pathlib import Path
from typing import Any

import hydra
import torch
from omegaconf import DictConfig, OmegaConf
from stable_baselines3 import SAC

import vaml
from vaml.envs import make_env, run_episodes
from vaml.intervals import estimate
from vaml.storage import write_json


@hydra.main("conf", "sac", version_base="1.3")
def main(config: DictConfig) -> None:
    torch.set_num_threads(config.threads)
    make = partial(make_env, **config.env)
    sac = SAC(
        "MlpPolicy",
        vaml.ModelEnv(vaml.load_world(config.inside)) if config.inside else make(),
        learning_rate=config.learning_rate,
        gamma=config.gamma,
        gradient_steps=config.gradient_steps,
        policy_kwargs={"net_arch": [config.width] * 2},
        seed=config.seed,
        device="cpu",
    )

    def greedy(observation: Any) -> Any:
        return sac.predict(observation, deterministic=True)[0]

    curve, scoring_seconds = [], 0.0
    while sac.num_timesteps < config.steps:
        sac.learn(min(config.every, config.steps - sac.num_timesteps), reset_num_timesteps=False)
        start = time.process_time()
        score = estimate(run_episodes(make, greedy, config.episodes, config.seed).returns())
        scoring_seconds += time.process_time() - start
        curve.append((sac.num_timesteps, score.value))
        if config.target is not None and score.value >= config.target:
            break

    metrics = {"env_steps": sac.num_timesteps, "curve": curve, "finished": True}
    metrics |= {"return": score.value, "return_interval": score.interval}
    unused = {"model_parameters": 0, "held_out": {}}
    write_json(Path(config.out, "metrics.json"), metrics | unused | {"scoring": scoring_seconds})
    options = OmegaConf.masked_copy(config, ["env", "seed", "steps", "width"])
    OmegaConf.save(OmegaConf.merge(options, {"loss": ["sac"]}), Path(config.out, "config.yaml"))
    print(f"sac: return {score}, env_steps {sac.num_timesteps}. Saved in {config.out}")


if __name__ == "__main__":
    main()

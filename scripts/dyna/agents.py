"""Stable-Baselines3's agents alone, with `Dyna`, and with as many updates on real steps only.

Each run leaves its curve in a file, and finished runs are not run again.
"""

import itertools
import json
import re
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import stable_baselines3
import torch
from gymnasium.spaces import Dict
from omegaconf import DictConfig, OmegaConf
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.noise import NormalActionNoise

from scripts.dyna.scoring import score
from scripts.study import read_options
from vaml.dyna.callback import Dyna
from vaml.envs import make_env
from vaml.storage import write_json


class Curve(BaseCallback):
    """Scores the agent `every` so many steps. It stops at a score of `target`, or its `budget`."""

    def __init__(
        self, scorer: Callable[..., float], every: int, target: float, budget: int
    ) -> None:
        super().__init__()
        self.scorer, self.every, self.target, self.budget = scorer, every, target, budget
        self.points: list[tuple[int, float]] = []
        self.seconds = 0.0

    def _on_step(self) -> bool:
        steps = self.num_timesteps - 1  # This step has not been learned from.
        if not steps or steps % self.every:
            return True
        start = time.process_time()
        self.points.append((steps, self.scorer(self.model)))
        self.seconds += time.process_time() - start
        return self.points[-1][1] < self.target and steps < self.budget


def run(task: dict[str, Any], method: str, options: dict[str, Any], seed: int) -> dict[str, Any]:
    make, settings = partial(make_env, **task["env"]), dict(task["settings"])
    env = make()
    if "action_noise" in settings:
        ones = np.ones(env.action_space.shape or ())
        settings["action_noise"] = NormalActionNoise(0 * ones, settings["action_noise"] * ones)
    policy = "MultiInputPolicy" if isinstance(env.observation_space, Dict) else "MlpPolicy"
    algorithm = getattr(stable_baselines3, task["agent"])
    agent = algorithm(policy, env, seed=seed, device="cpu", **settings)
    scorer = partial(score, make=make, episodes=task["episodes"])
    curve = Curve(scorer, task["every"], task["target"], task["steps"][method])
    dyna = [] if options is None else [Dyna(**options)]
    start = time.process_time()
    agent.learn(max(task["steps"].values()) + 1, [*dyna, curve])  # One schedule for all methods.
    return {"curve": curve.points, "cpu_seconds": time.process_time() - start - curve.seconds}


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    torch.distributions.Distribution.set_default_validate_args(False)
    plain: Any = OmegaConf.to_container(config, resolve=True)
    rows = []
    for seed, (name, task) in itertools.product(config.seeds, plain["tasks"].items()):
        for method in task["steps"]:
            if not re.search(config.only, f"{name}/{method}"):
                continue
            path = Path(config.out, name, f"{method}-{seed}.json")
            if not path.exists():
                write_json(path, run(task, method, plain["methods"][method], seed))
            result = json.loads(path.read_bytes())
            steps, last = result["curve"][-1]
            rows.append((name, method, seed, steps, last, result["cpu_seconds"]))
            print(*rows[-1][:3], [round(point) for _, point in result["curve"]], flush=True)
    table = pd.DataFrame(rows, columns=["task", "method", "seed", "steps", "return", "cpu_seconds"])
    table = table.pivot_table(index=["task", "method"], columns="seed", sort=False)
    print(table.to_string(float_format="{:.0f}".format))


if __name__ == "__main__":
    main(read_options(__file__))

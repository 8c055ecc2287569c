"""Tasks with pictures or hidden state, by the shipped defaults.

Started again, it carries on where it stopped.
"""

import itertools
import re
import time
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from omegaconf import DictConfig, OmegaConf

import vaml
from scripts.runs import result_of, run_to, summary
from scripts.study import read_options
from vaml.envs import make_env, run_episodes
from vaml.storage import write_json


def measure(task: dict[str, Any], seed: int, episodes: int, out: Path) -> dict[str, Any]:
    """A run's result. For a task with a goal, its "return" is the share of episodes that paid."""
    steps, make = task["steps"], partial(make_env, **task["env"])
    if "dqn" not in task:
        run_to(out, task["env"], steps, episodes, [f"seed={seed}", *task.get("options", [])])
    elif not result_of(out, steps):
        from scripts.pictures.dqn import train_dqn

        start = time.process_time()
        returns = run_episodes(make, train_dqn(make, steps, seed, task["dqn"]), episodes).returns()
        scores = {"return": returns.mean(), "cpu_seconds": time.process_time() - start}
        write_json(out / f"result-{steps}.json", scores)
    result = result_of(out, steps) or {}
    if task.get("success"):
        result["return"] = (run_episodes(make, vaml.load_agent(out), episodes).returns() > 0).mean()
    return result


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    tasks: Any = OmegaConf.to_container(config.tasks, resolve=True)
    rows = []
    for seed, (name, task) in itertools.product(config.seeds, tasks.items()):
        if re.search(config.only, name):
            out = Path(config.out, name, str(seed))
            result = measure(task, seed, task.get("episodes", config.episodes), out)
            rows.append((name, result["return"], result["cpu_seconds"], result.get("megabytes")))
    results = pd.DataFrame(rows, columns=["task", "return", "cpu", "megabytes"])
    print(summary(results, ["task"]))
    print("Peak megabytes:", results.groupby("task").megabytes.max().round().to_dict())


if __name__ == "__main__":
    main(read_options(__file__))

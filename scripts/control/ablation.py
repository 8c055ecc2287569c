"""What helps among distractors: the loss, the lasso, a wider model, or no model at all.

Started again, it carries on where it stopped.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure
from omegaconf import DictConfig

from scripts.runs import folder_name, result_of, run_to, summary
from scripts.study import publish, read_options
from vaml.plots import panels


def folder(config: DictConfig, seed: int, task: str, method: str) -> Path:
    return Path(config.out, folder_name(task), folder_name(method), str(seed))


def train(config: DictConfig, seed: int, task: str, method: str) -> None:
    options = [*config.methods[method].split(), f"seed={seed}"]
    task_of = config.tasks[task]
    run_to(folder(config, seed, task, method), task_of.env, task_of.steps, config.episodes, options)


def draw(results: pd.DataFrame) -> Figure:
    figure, axes = panels(results.task.nunique())
    for axis, (task, runs) in zip(axes, results.groupby("task", sort=False), strict=True):
        means = runs.groupby("method", sort=False)["return"].mean()
        axis.barh(means.index, means, color="0.85")
        axis.scatter(runs["return"], runs.method, s=14)
        axis.set(title=task, xlabel="return")
        axis.invert_yaxis()
    return figure


def main(config: DictConfig) -> None:
    runs = list(product(config.seeds, config.tasks, config.methods))
    chosen = [run for run in runs if config.train and re.search(config.only, run[1])]
    with ThreadPoolExecutor(config.jobs) as pool:
        list(pool.map(lambda run: train(config, *run), chosen))
    results = pd.DataFrame(
        {"task": task, "method": method, "seed": seed}
        | {"return": result["return"], "cpu": result["cpu_seconds"]}
        for seed, task, method in runs
        if (result := result_of(folder(config, seed, task, method), config.tasks[task].steps))
    )
    print(summary(results, ["task", "method"]))
    publish(config.out, results, {"ablation": draw(results)})


if __name__ == "__main__":
    main(read_options(__file__))

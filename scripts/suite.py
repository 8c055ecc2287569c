"""The control suite with the shipped defaults, drawn beside published results.

Started again, it carries on where it stopped.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from omegaconf import DictConfig

from scripts.runs import folder_name, result_of, run_to, summary
from scripts.study import publish, read_options
from vaml.plots import panels

MARKERS = {"TD-MPC2": "*", "BRO": "s", "SimbaV2": "D", "XQC": "^", "SAC": "x"}


def folder(config: DictConfig, task: str, seed: int) -> Path:
    return Path(config.out, folder_name(task), str(seed))


def train(config: DictConfig, task: str, seed: int) -> None:
    """One run serves all of a task's budgets: it is scored at each, and then resumed."""
    env = config.tasks[task].env
    for steps in config.tasks[task].steps:
        run_to(folder(config, task, seed), env, steps, config.episodes, [f"seed={seed}"])


def collect(config: DictConfig) -> pd.DataFrame:
    rows = []
    for task, seed in product(config.tasks, config.seeds):
        seconds = 0.0
        for steps in config.tasks[task].steps:
            if result := result_of(folder(config, task, seed), steps):
                seconds += result["cpu_seconds"]
                scores = {name: result[name] for name in ("return", "curve")}
                rows.append({"task": task, "steps": steps, "seed": seed, "cpu": seconds} | scores)
    return pd.DataFrame(rows)


def draw(results: pd.DataFrame, config: DictConfig, tasks: list[str]) -> Figure:
    figure, axes = panels(min(len(tasks), 3), width=4.2, rows=-(-len(tasks) // 3))
    legend: dict[str, Any] = {}
    for axis, task in zip(axes, tasks, strict=False):
        runs = results[results.task == task]
        curves = [np.array(curve).T for curve in runs[runs.steps == runs.steps.max()].curve]
        grid = np.linspace(0, runs.steps.max(), 41)[1:]
        for curve in curves:
            (legend["one seed"],) = axis.plot(*curve, color="C0", alpha=0.3, linewidth=0.8)
        mean = np.mean([np.interp(grid, *curve) for curve in curves], 0)
        (legend["vaml"],) = axis.plot(grid, mean, color="C0", linewidth=2)
        for steps, score, method in config.tasks[task].get("published", []):
            colour = f"C{1 + list(MARKERS).index(method)}"
            (legend[method],) = axis.plot(steps, score, MARKERS[method], color=colour, ms=8)
        axis.set(title=task, xlabel="decisions", ylabel="return")
    for axis in axes[len(tasks) :]:
        axis.set_visible(False)
    figure.legend(legend.values(), legend, loc="outside lower center", ncols=7, frameon=False)
    return figure


def main(config: DictConfig) -> None:
    chosen = [task for task in config.tasks if config.train and re.search(config.only, task)]
    with ThreadPoolExecutor(config.jobs) as pool:
        list(pool.map(lambda run: train(config, run[1], run[0]), product(config.seeds, chosen)))
    results = collect(config)
    print(summary(results, ["task", "steps"]))
    groups: dict[str, list[str]] = {}
    for task in results.task.unique():
        name = "suite" if "published" in config.tasks[task] else "suite_others"
        groups.setdefault(name, []).append(task)
    figures = {name: draw(results, config, tasks) for name, tasks in groups.items()}
    publish(config.out, results.drop(columns="curve"), figures)


if __name__ == "__main__":
    main(read_options(__file__))

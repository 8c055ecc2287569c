"""Return against distractors and against model width, for `vaml`, `mle` and SAC.

Each run is a process with a folder of its own. Finished ones are not run again.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path
from typing import NamedTuple

import hydra
import pandas as pd
from matplotlib.figure import Figure
from omegaconf import DictConfig
from study import publish

from vaml.plots import interval, panels

SAC = Path(__file__).with_name("sac.py")


class Run(NamedTuple):
    env: str
    distractors: int
    width: int
    method: str
    seed: int

    def command(self, config: DictConfig) -> list[str]:
        steps, episodes = config.steps, config.episodes
        task = [f"env.id={self.env}", f"env.distractors={self.distractors}", f"steps={steps}"]
        if self.method == "sac":
            updates = config.sac_updates.get(self.env, 1)
            program = [str(SAC), f"width={self.width}", f"gradient_steps={updates}"]
            scoring = [f"episodes={episodes}", f"every={steps}"]
        else:
            program = ["-m", "vaml", "train", f"loss={self.method}", f"model.width={self.width}"]
            program += ["resume=true", "trainer.progress=false"]
            scoring = [f"evaluation.episodes={episodes}", "evaluation.curve_episodes=0"]
        return [sys.executable, *program, *task, *scoring, f"seed={self.seed}"]


def final_return(run: Run, config: DictConfig) -> float:
    out = Path(config.out, f"{config.steps}-steps-{config.episodes}-episodes", *map(str, run))
    metrics = out / "metrics.json"
    if not (metrics.exists() and json.loads(metrics.read_bytes())["finished"]):
        subprocess.run([*run.command(config), f"out='{out}'"], check=True)
    return json.loads(metrics.read_bytes())["return"]


def draw(results: pd.DataFrame, config: DictConfig) -> Figure:
    sweeps = {
        "distractors": (f"width {config.width}", results.width == config.width),
        "width": (
            f"{config.width_distractors} distractors",
            results.distractors == config.width_distractors,
        ),
    }
    figure, axes = panels(len(sweeps), rows=len(config.envs))
    for axis, (env, across) in zip(axes, product(config.envs, sweeps), strict=True):
        held, chosen = sweeps[across]
        for place, method in enumerate(config.methods):
            line = results[chosen & (results.env == env) & (results.method == method)]
            ticks = pd.RangeIndex(len(line))
            nudged = ticks + 0.06 * (place - 1)  # So that equal results do not hide each other.
            axis.errorbar(nudged, line["return"], line.interval, marker="o", label=method)
            axis.set_xticks(ticks, line[across])
        axis.set(title=f"{env}, {held}", xlabel=across, ylabel=f"return at {config.steps:,} steps")
    axes[0].legend(frameon=False)
    return figure


@hydra.main("conf", "comparison", version_base="1.3")
def main(config: DictConfig) -> None:
    settings = {(count, config.width) for count in config.distractors}
    settings |= {(config.width_distractors, width) for width in config.widths}
    grid = product(config.envs, sorted(settings), config.methods, config.seeds)
    runs = [Run(env, count, width, method, seed) for env, (count, width), method, seed in grid]
    with ThreadPoolExecutor(config.jobs) as pool:
        returns = list(pool.map(lambda run: final_return(run, config), runs))
    seeds = pd.DataFrame(runs).assign(score=returns).groupby(list(Run._fields[:-1])).score
    margins = seeds.agg(lambda scores: float(interval(scores.to_numpy())))
    summary = {
        "return": seeds.mean(),
        "interval": margins,
        "worst": seeds.min(),
        "best": seeds.max(),
    }
    results = pd.DataFrame(summary).reset_index()
    print(results.to_string(index=False, float_format="{:.4g}".format))
    publish(config.out, results, {"comparison": draw(results, config)})


if __name__ == "__main__":
    main()

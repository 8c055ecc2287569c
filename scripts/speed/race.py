"""The CPU time until a policy reaches a score, for vaml and its peers. Finished runs are kept."""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from omegaconf import DictConfig, OmegaConf

ONE_THREAD = {
    "OMP_NUM_THREADS": "1",
    "TORCHINDUCTOR_COMPILE_THREADS": "1",
    "XLA_FLAGS": "--xla_cpu_multi_thread_eigen=false intra_op_parallelism_threads=1",
    "NPROC": "1",
}


class Heat(NamedTuple):
    """One task on one seed, for every method."""

    folder: Path
    task: dict[str, Any]
    seed: int

    def run(
        self, name: str, module: str, python: str = sys.executable, limit: float = 1e9, **more: Any
    ) -> dict[str, Any]:
        """The referee's figures. Every run starts with an empty cache of compiled code."""
        path, task = self.folder / f"{name}.json", self.task
        referee = {key: task[key] for key in ("env", "target", "episodes")}
        entry = {
            "seed": self.seed,
            "steps": task["steps"],
            "first_check": task.get("first_check", 500),
        }
        entry |= more | {"referee": referee | {"limit": limit, "result": str(path)}}
        if not path.exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            shutil.rmtree(self.folder / name, ignore_errors=True)
            with tempfile.TemporaryDirectory() as cache:
                environment = os.environ | ONE_THREAD | {"TORCHINDUCTOR_CACHE_DIR": cache}
                command = [python, "-m", f"scripts.speed.{module}", json.dumps(entry)]
                subprocess.run(command, env=environment, check=True)
        return json.loads(path.read_bytes())


def time_to_score(config: DictConfig) -> pd.DataFrame:
    """Median seconds over seeds, and each peer's over vaml's. A `>` marks a bound."""
    runs = pd.DataFrame(_runs(config))
    runs.to_csv(Path(config.out, "time_to_score.csv"), index=False)
    median = runs.groupby(["task", "method"], sort=False)[["seconds", "reached"]].median()
    seconds, reached = (median[name].unstack(sort=False) for name in median)
    ratios = seconds.div(seconds["vaml"], axis=0)
    cells = seconds.map("{:.0f} s".format) + ratios.map(" ({:.1f}×)".format)
    cells = cells.where(reached > 0.5, "> " + cells).where(seconds.notna(), "")
    whole = [name for name in ratios.index if not config.tasks[name].get("start_up_aside")]
    means = ratios.loc[whole].map(np.log).mean(skipna=False).map(np.exp)
    if whole:
        cells.loc["geometric mean"] = means.map("{:.1f}×".format)
    return cells.reset_index()


def _runs(config: DictConfig) -> Iterator[dict[str, Any]]:
    options: Any = OmegaConf.to_container(config, resolve=True)
    for seed, (name, task) in product(config.seeds, options["tasks"].items()):
        if not re.search(config.only, name):
            continue
        heat = Heat(Path(config.out, name, str(seed)), task, seed)
        results = {"vaml": heat.run("vaml", "race_vaml", options=options["vaml"])}
        for peer in config.peers:
            algorithm = options["algorithms"][peer]
            python, limit = algorithm.get("python", sys.executable), 6 * results["vaml"]["seconds"]
            tried = []
            for size in config.sizes:  # Each need run only for as long as the fastest so far.
                given = {"algorithm": algorithm["class"], "settings": algorithm[size]}
                tried.append(heat.run(f"{peer}-{size}", "race_peer", python, limit, **given))
                limit = min(limit, tried[-1]["seconds"])
            results[peer] = min(tried, key=lambda found: (not found["reached"], found["seconds"]))
        for method, found in results.items():
            aside = found["start_up"] * task.get("start_up_aside", False)
            row = {"task": name, "seed": seed, "method": method}
            yield row | found | {"seconds": found["seconds"] - aside}

"""Training runs as processes, each with a folder of its own. Finished ones are not run again."""

import json
import os
import re
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from vaml.storage import write_json

TRAIN = [sys.executable, "-m", "vaml", "train", "resume=true", "trainer.progress=false"]


def folder_name(text: str) -> str:
    return re.sub(r"[^\w.]+", "-", text)


def result_of(out: Path, steps: int) -> dict[str, Any] | None:
    """The metrics with which the run in `out` ended at `steps`, and the CPU seconds it took."""
    path = out / f"result-{steps}.json"
    return json.loads(path.read_bytes()) if path.exists() else None


def run_to(
    out: Path, env: Mapping[str, Any], steps: int, episodes: int, options: list[str]
) -> None:
    """Start or resume a run, unless it has a result at `steps` already."""
    if result_of(out, steps):
        return
    environment = os.environ | {"TORCHINDUCTOR_COMPILE_THREADS": "1"}
    command = [*TRAIN, *(f"env.{name}={value}" for name, value in env.items()), *options]
    command += [f"steps={steps}", f"out={out}", f"evaluation.episodes={episodes}"]
    with subprocess.Popen([*command, "evaluation.curve_episodes=1"], env=environment) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"The run in {out} failed.")
    cost = {"cpu_seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1000}
    write_json(out / f"result-{steps}.json", json.loads((out / "metrics.json").read_bytes()) | cost)


def summary(results: pd.DataFrame, keys: list[str]) -> str:
    """The mean return of each group beside its seeds' own, and its mean CPU seconds."""
    table = results.groupby(keys, sort=False).agg(
        mean=("return", "mean"),
        seeds=("return", lambda scores: ", ".join(f"{score:.6g}" for score in scores)),
        cpu_seconds=("cpu", "mean"),
    )
    return table.to_string(float_format="{:.6g}".format)

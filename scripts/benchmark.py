"""vaml beside mbrl-lib and Stable-Baselines3, in one run. docs/speed.md says how to set it up."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from omegaconf import DictConfig

from scripts.study import read_options

HERE = Path(__file__).parent
VAML = [sys.executable, "-m", "vaml"]
TARGET = -200

SIDE_BY_SIDE: dict[str, tuple[str, dict[str, Any]]] = {
    "Model step, 100,000 rows": ("step", {"size": "standard", "rows": 100_000}),
    "Model step, 1,000 rows": ("step", {"size": "standard", "rows": 1000}),
    "Model step, one row": ("step", {"size": "standard", "rows": 1}),
    "Training update, small": ("train", {"size": "small", "updates": 400}),
    "Training update, standard": ("train", {"size": "standard", "updates": 100}),
    "CEM call": ("cem", {"size": "cartpole"}),
}
SCALING = {"act": 30, "finite": 1000, "load": 1_000_000}


@contextmanager
def side(python: str, script: str) -> Iterator[Callable[..., Any]]:
    """A process that runs jobs on request, so that the two sides take turns."""
    command, pipe = [python, str(HERE / "speed" / script)], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def request(threads: int, job: str, **options: Any) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps([threads, job, options]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield request


def operations(config: DictConfig) -> Iterator[dict[str, Any]]:
    """Median wall-clock milliseconds, over turns that the two sides take alternately."""
    with side(sys.executable, "ours.py") as ours, side(config.peer, "peer.py") as peer:
        for threads, (work, (job, options)) in product(config.threads, SIDE_BY_SIDE.items()):
            entrants = {"mbrl": peer, "vaml": ours}
            entrants["bfloat16"] = partial(ours, bfloat16=True)
            if job == "train":
                entrants["value-aware"] = partial(ours, loss="vaml")
                entrants["own loader"] = partial(ours, own_loader=True)
            turns = pd.DataFrame(
                {name: 1000 * run(threads, job, **options) for name, run in entrants.items()}
                for _ in range(config.turns)
            )
            times = turns.median()
            ratios = {f"{name} ×": times["mbrl"] / times[name] for name in ("vaml", "bfloat16")}
            yield {"work": work, "threads": threads, **dict(times), **ratios}


def whole_process(*command: Any) -> dict[str, float]:
    """CPU seconds and peak megabytes, start-up included."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return {"seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1000}


def shortest_run(folder: Path, first_budget: int, *options: str) -> dict[str, float]:
    """The cost of the shortest `vaml train` that reaches the target, with one episode scored."""
    train = [*VAML, "train", *options, "trainer.progress=false", "evaluation.curve_episodes=0"]
    for steps in range(first_budget, 9000, 200):
        out = folder / str(steps)
        whole_process(*train, f"steps={steps}", f"out={out}")
        if metrics_in(out)["return"] >= TARGET:
            break
    again = [f"steps={steps}", "evaluation.episodes=1", f"out={folder}/timed"]
    return {"steps": steps} | whole_process(*train, *again)


def first_success_of_sac(folder: Path, *options: str) -> dict[str, float]:
    limits = ["steps=50000", "every=500", f"target={TARGET}", f"out={folder}"]
    cost = whole_process(sys.executable, HERE / "sac.py", *options, *limits)
    metrics = metrics_in(folder)
    return {"steps": metrics["env_steps"], **cost, "seconds": cost["seconds"] - metrics["scoring"]}


def metrics_in(folder: Path) -> dict[str, Any]:
    return json.loads((folder / "metrics.json").read_bytes())


def until_solved(config: DictConfig) -> Iterator[dict[str, Any]]:
    """CPU seconds of the whole process until Pendulum scores -200, apart from the scoring."""
    for distractors, seed in product((0, 30), config.seeds):
        task = [f"env.distractors={distractors}", f"seed={seed}"]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            least = 800 if distractors else 200
            costs = {
                "vaml": shortest_run(folder / "vaml", least, *task),
                "vaml, quick": shortest_run(folder / "quick", least, *task, "experiment=quick"),
            }
            for width in config.sac_widths:
                costs[f"SAC, width {width}"] = first_success_of_sac(folder, *task, f"width={width}")
            if not distractors:
                costs["vaml, CEM"] = shortest_run(folder / "cem", 200, *task, "planner=cem")
                with side(config.peer, "peer.py") as peer:
                    costs["PETS"] = peer(1, "pets", seed=seed, target=TARGET)
        for method, cost in costs.items():
            yield {"distractors": distractors, "seed": seed, "method": method} | cost


def scaling(config: DictConfig) -> Iterator[dict[str, Any]]:
    """Our other jobs, at a usual size and at ten times that."""
    for job, usual in SCALING.items():
        with side(sys.executable, "ours.py") as ours:
            for count in (usual, 10 * usual):
                yield {
                    "work": job,
                    "size": count,
                    "seconds": ours(1, job, count=count),
                    "megabytes": ours(1, "megabytes"),
                }
    with tempfile.TemporaryDirectory() as folder:
        for count in (500, 5000):
            options = ["env.id=FrozenLake8x8-v1", f"episodes={count}", f"out={folder}/{count}"]
            yield {"work": "vaml returns", "size": count} | whole_process(
                *VAML, "returns", *options
            )
        yield {"work": "vaml --help"} | whole_process(*VAML, "--help")
        shortest = ["steps=1", "loop.updates=1", "evaluation.episodes=1", "trainer.progress=false"]
        yield {"work": "vaml train, start-up"} | whole_process(
            *VAML, "train", *shortest, f"out={folder}/a"
        )


def main(config: DictConfig) -> None:
    for part in (operations, until_solved, scaling):
        if part.__name__ in config.parts:
            table = pd.DataFrame(part(config))
            print(
                table.to_string(index=False, float_format="{:.3g}".format, na_rep=""),
                "\n",
                flush=True,
            )


if __name__ == "__main__":
    main(read_options(__file__))

"""vaml beside its peers, in one run. docs/speed.md says how to set it up."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import product
from typing import Any

import pandas as pd
from omegaconf import DictConfig

from scripts.speed.race import time_to_score
from scripts.study import read_options

VAML = [sys.executable, "-m", "vaml"]

SIDE_BY_SIDE: dict[str, tuple[str, dict[str, Any]]] = {
    "Model step, 100,000 rows": ("step", {"size": "standard", "rows": 100_000}),
    "Model step, 1,000 rows": ("step", {"size": "standard", "rows": 1000}),
    "Model step, one row": ("step", {"size": "standard", "rows": 1}),
    "Training update, small": ("train", {"size": "small", "updates": 400}),
    "Training update, standard": ("train", {"size": "standard", "updates": 100}),
    "CEM call": ("cem", {"size": "cartpole"}),
}
SCALING = {  # Each job's usual size.
    "act": 30,
    "finite": 1000,
    "load": 1_000_000,
    "table": 50_000,
    "history": 3,
    "pictures": 1024,
    "dyna": 2000,
    "checkpoint": 100_000,
}


@contextmanager
def side(python: str, module: str) -> Iterator[Callable[..., Any]]:
    """A process that runs jobs on request, so that the two sides take turns."""
    command, pipe = [python, "-m", f"scripts.speed.{module}"], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as process:

        def request(threads: int, job: str, **options: Any) -> Any:
            assert process.stdin and process.stdout
            print(json.dumps([threads, job, options]), file=process.stdin, flush=True)
            return json.loads(process.stdout.readline())

        yield request


def operations(config: DictConfig) -> Iterator[dict[str, Any]]:
    """Median wall-clock milliseconds, over turns that the two sides take alternately."""
    with side(sys.executable, "vaml_side") as ours, side(config.mbrl, "mbrl_side") as peer:
        for threads, (work, (job, options)) in product(config.threads, SIDE_BY_SIDE.items()):
            entrants = {"mbrl": peer, "vaml": ours}
            entrants["bfloat16"] = partial(ours, bfloat16=True)
            if job == "train":
                entrants["compiled"] = partial(ours, compiled=True)
                entrants["value-aware"] = partial(ours, loss="vaml")
                entrants["own loader"] = partial(ours, own_loader=True)
            turns = pd.DataFrame(
                {name: 1000 * run(threads, job, **options) for name, run in entrants.items()}
                for _ in range(config.turns)
            )
            times = turns.median()
            ratios = {f"{name} ×": times["mbrl"] / times[name] for name in ("vaml", "bfloat16")}
            yield {"work": work, "threads": threads, **dict(times), **ratios}


def pets(config: DictConfig) -> Iterator[dict[str, Any]]:
    """mbrl-lib's entry in the race on Pendulum, start-up aside."""
    with side(config.mbrl, "mbrl_side") as peer:
        for seed in config.seeds:
            yield {"seed": seed} | peer(1, "pets", seed=seed, target=config.tasks.Pendulum.target)


def whole_process(*command: Any) -> dict[str, float]:
    """CPU seconds and peak megabytes, start-up included."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return {"seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1000}


def own_code(config: DictConfig) -> Iterator[dict[str, Any]]:
    """Milliseconds for an update with a user's code, and with a built-in twin of the same size."""
    with side(sys.executable, "vaml_side") as ours:
        for part, compiled in product(("loss", "critic", "reward"), (False, True)):
            built_in, own = (
                1000 * ours(1, "update", own=name, compiled=compiled) for name in (None, part)
            )
            times = {"built-in": built_in, "own": own, "ratio": own / built_in}
            yield {"part": part, "compiled": compiled} | times


def scaling(config: DictConfig) -> Iterator[dict[str, Any]]:
    """Our other jobs, at a usual size and at ten times that."""
    for job, usual in SCALING.items():
        with side(sys.executable, "vaml_side") as ours:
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
    for part in (time_to_score, pets, operations, own_code, scaling):
        if part.__name__ in config.parts:
            table = pd.DataFrame(part(config))
            print(
                table.to_string(index=False, float_format="{:.3g}".format, na_rep=""),
                "\n",
                flush=True,
            )


if __name__ == "__main__":
    main(read_options(__file__))

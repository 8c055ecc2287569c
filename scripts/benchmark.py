"""vaml beside mbrl-lib and Stable-Baselines3, in one run. docs/speed.md says how to set it up."""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import pandas as pd
from omegaconf import DictConfig

HERE = Path(__file__).parent
VAML = [sys.executable, "-m", "vaml"]
TARGET = -200

SIDE_BY_SIDE: dict[str, tuple[str, dict[str, Any]]] = {
    "Model step, 100,000 rows": ("step", {"size": "standard", "rows": 100_000}),
    "Model step, 1,000 rows": ("step", {"size": "standard", "rows": 1000}),
    "Model step, one row": ("step", {"size": "standard", "rows": 1}),
    "Training update, small": ("train", {"size": "small", "updates": 400}),
    "Training update, standard": ("train", {"size": "standard", "updates": 40}),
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
    """Median wall-clock milliseconds."""
    with side(sys.executable, "ours.py") as ours, side(config.peer, "peer.py") as peer:
        for threads in config.threads:
            for work, (job, options) in SIDE_BY_SIDE.items():
                times = {
                    "mbrl": peer(threads, job, **options),
                    "vaml": ours(threads, job, **options),
                    "bfloat16": ours(threads, job, **options, bfloat16=True),
                }
                if job == "train":
                    times["value-aware"] = ours(threads, job, **options, loss="vaml")
                    times["own loader"] = ours(threads, job, **options, own_loader=True)
                ratios = {f"{name} ×": times["mbrl"] / times[name] for name in ("vaml", "bfloat16")}
                yield (
                    {"work": work, "threads": threads}
                    | {k: 1000 * t for k, t in times.items()}
                    | ratios
                )


def whole_process(*command: Any) -> dict[str, float]:
    """CPU seconds and peak megabytes, start-up included."""
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{command} failed.")
    return {"seconds": usage.ru_utime + usage.ru_stime, "megabytes": usage.ru_maxrss / 1000}


def until_solved(config: DictConfig) -> Iterator[dict[str, Any]]:
    """CPU seconds until Pendulum scores -200. Only the peers' scoring time is left out."""
    for distractors, budgets in [(0, range(600, 5000, 200)), (30, range(1600, 9000, 400))]:
        for seed in config.seeds:
            row = {"distractors": distractors, "seed": seed}
            options = [f"env.distractors={distractors}", f"seed={seed}"]
            with tempfile.TemporaryDirectory() as folder:
                for steps in budgets:
                    out = Path(folder, str(steps))
                    cost = whole_process(
                        *VAML,
                        "train",
                        *options,
                        f"steps={steps}",
                        f"out={out}",
                        "trainer.progress=false",
                    )
                    if json.loads((out / "metrics.json").read_text())["return"] >= TARGET:
                        break
                yield row | {"method": "vaml", "steps": steps} | cost

                for width in config.sac_widths:
                    sac = [f"width={width}", "steps=50000", f"target={TARGET}", f"out={folder}"]
                    cost = whole_process(sys.executable, HERE / "sac.py", *options, *sac)
                    metrics = json.loads(Path(folder, "metrics.json").read_text())
                    cost["seconds"] -= metrics["scoring"]
                    yield (
                        row
                        | {"method": f"SAC, width {width}", "steps": metrics["env_steps"]}
                        | cost
                    )
            if not distractors:
                with side(config.peer, "peer.py") as peer:
                    yield row | {"method": "PETS"} | peer(1, "pets", seed=seed, target=TARGET)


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


@hydra.main("conf", "benchmark", version_base="1.3")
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
    main()

"""The workloads that both sides of the benchmark run, and how they are timed."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch


class Size(NamedTuple):
    observations: int
    actions: int
    members: int
    depth: int
    width: int


SIZES = {
    "standard": Size(17, 6, 7, 4, 200),
    "small": Size(3, 1, 5, 2, 64),
    "cartpole": Size(4, 1, 7, 4, 200),
}
BATCH = 256
PLANS, PARTICLES, HORIZON, ITERATIONS = 350, 20, 15, 5  # PETS on cartpole


def synthetic(size: Size, rows: int) -> tuple[np.ndarray, ...]:
    """Observations, actions, rewards and next observations."""
    rng = np.random.default_rng(0)
    states = rng.standard_normal((rows, size.observations), np.float32)
    actions = rng.uniform(-1, 1, (rows, size.actions)).astype(np.float32)
    return states, actions, np.sin(states[:, 0]), states + 0.1 * np.sin(states + actions[:, :1])


def median_seconds(work: Callable[[], Any], budget: float = 1.0) -> float:
    """After one warm-up call, repeat for `budget` seconds, and at least three times."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < budget:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def serve(jobs: dict[str, Callable[..., Any]]) -> None:
    """Answer each line `[threads, job, options]` of standard input with the job's result."""
    for line in sys.stdin:
        threads, job, options = json.loads(line)
        torch.set_num_threads(threads)
        torch.manual_seed(0)
        print(json.dumps(jobs[job](**options)), flush=True)

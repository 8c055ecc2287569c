"""Processor time of the Max-Ent solvers and of the default estimate, on one thread."""

import resource
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from omegaconf import DictConfig
from scipy import sparse
from threadpoolctl import threadpool_limits

from scripts.returns.tasks import TASKS, Simulated, Step, logged_returns
from scripts.study import read_options
from vaml.maxent import Atoms, Interval, JointDensity, factorise, fit_returns

ATOMS = Atoms(np.linspace(-1, 1, 21))


class ManyStates(Simulated):
    """A hard case: 10,000 states that each lead to 100 others, with real-valued rewards."""

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.integers(10_000, size=count)

    def step(self, states: np.ndarray, rng: np.random.Generator) -> Step:
        following = (states + rng.integers(-50, 50, len(states))) % 10_000
        return following, rng.normal(states / 10_000), rng.random(len(states)) < 0.01


def seconds(work: Callable[[], object], repeats: int) -> np.ndarray:
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return np.array(times)


def newton(config: DictConfig) -> None:
    """Both solve the same problem on 21 atoms. The peer's features and moments are ready made."""
    from maxentropy import MinDivergenceModel

    rng, cells = np.random.default_rng(0), 1000
    states = np.arange(cells).repeat(50)
    returns = rng.normal(rng.uniform(-0.6, 0.6, cells)[states], 0.3).round(1).clip(-1, 1)
    moments = np.bincount(states, returns)[None] / len(states)
    peer = MinDivergenceModel(np.ones((cells, 1)), np.arange(cells * len(ATOMS.points)))
    peer.F = sparse.csr_matrix(sparse.kron(sparse.eye(cells), ATOMS.points))

    def fit_peer() -> None:
        peer.resetparams()
        peer.fit(moments)

    peer_time = np.median(seconds(fit_peer, 21))
    print(f"maxentropy: {1e3 * peer_time:.1f} ms")
    for support in (Interval(-1, 1), ATOMS):
        density = JointDensity(np.arange(cells), support)
        ours = np.median(seconds(partial(density.fit, states, returns), 21))
        print(f"Newton, {type(support).__name__}: {1e3 * ours:.2f} ms, {peer_time / ours:.1f}x")
    gap = np.abs(density.multipliers.numpy(force=True)[:, 0] - peer.params).max()
    print(f"Largest difference between the multipliers: {gap:.1g}")


def exhaustive(config: DictConfig) -> None:
    for episodes in (50, 1000):
        times = []
        for seed in range(10):
            log = TASKS["GridWorld"]().log(episodes, seed)
            first = np.roll(log.ends, 1)
            samples = np.asarray(log.observations)[first], logged_returns(log, 0.98)[first].round(1)
            times += [*seconds(partial(factorise, *samples, 16, ATOMS, beta=450), 1)]
        print(f"{episodes} samples: median {np.median(times):.3f} s, longest {max(times):.3f} s")


def scaling(config: DictConfig) -> None:
    task = ManyStates() if config.task == "ManyStates" else TASKS[config.task]()
    limit = getattr(task, "limit", None)
    length = len(task.log(2000, 0, limit)) / 2000
    for steps in config.steps:
        log = task.log(round(steps / length), 0, limit)
        (taken,) = seconds(partial(fit_returns, log, task.gamma), 1)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6  # Linux counts in kB.
        print(f"{config.task}, {len(log):,} steps: {taken:.1f} s, process peak {peak:.2f} GB")


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    with threadpool_limits(1):
        {"newton": newton, "factorise": exhaustive, "scaling": scaling}[config.study](config)


if __name__ == "__main__":
    main(read_options(__file__))

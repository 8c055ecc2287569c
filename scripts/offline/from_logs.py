"""Policies and verdicts from logs alone, scored in the simulator. Finished cases are kept.

python -m scripts.offline.from_logs 'tasks=[heater]' 'seeds=[31]'
"""

import contextlib
import itertools
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig

import vaml
from scripts.offline.plants import LEVELS, TASKS, Dithered
from scripts.offline.scorecard import summary
from scripts.study import read_options
from vaml.cli.main import main as vaml_main
from vaml.data import Episodes, write_csv
from vaml.envs import run_episodes
from vaml.storage import write_json

HERE = Path(__file__).parent
TOGETHER = 100  # Episodes that are played side by side.
Start = Callable[[], Callable[[list[int], list], list]]  # Gives a policy for that many new ones.


class Case:
    """One log of one task."""

    def __init__(self, config: Any, name: str, level: str, seed: int) -> None:
        self.config, self.task, self.level, self.seed = config, TASKS[name], level, seed
        self.shared = Path(config.out, f"{name}-{level}")
        self.folder = Path(config.out, f"{name}-{level}-{seed}")
        self.actions: Any = self.task.make().action_space
        self.discrete = self.actions.shape == ()

    @cached_property
    def log(self) -> Episodes:
        rng = np.random.default_rng([self.seed, LEVELS.index(self.level)])
        controller = Dithered(self.task, self.level, self.actions, rng)
        luck = int(rng.integers(2**31))  # Logs that shared their disturbances would err together.
        return run_episodes(self.task.make, controller, self.config.episodes, luck)

    def logged(self) -> dict[str, float]:
        """The controller's figures on the episodes that score a policy. All seeds share them."""
        return kept(self.shared.with_suffix(".json"), lambda: self.score(self.controllers()))

    def truth(self) -> dict[str, float]:
        """Its discounted figures on many more, since the log's own intervals are narrow."""

        def compute() -> dict[str, float]:
            returns = self.returns(self.controllers(), self.config.truth, least_discount=1e-4)
            return self.discounted(returns[:, 1])

        return kept(self.shared.with_suffix(".truth.json"), compute)

    def controllers(self) -> Start:
        rng = np.random.default_rng(0)

        def start() -> Callable[[list[int], list], list]:
            own = [Dithered(self.task, self.level, self.actions, rng) for _ in range(TOGETHER)]
            return lambda places, seen: [own[i].act(x) for i, x in zip(places, seen, strict=True)]

        return start

    def run(self, method: str) -> dict[str, Any] | None:
        path = self.folder / f"{method}.json"
        suits = method in ("vaml", "fqe") or self.discrete == (method == "cql")
        if not (path.exists() or (suits and method in self.config.methods)):
            return None
        return kept(path, self.ours if method == "vaml" else lambda: self.peer(method))

    def ours(self) -> dict[str, Any]:
        data, run = self.folder / "log.npz", self.folder / "run"
        self.log.save(data)
        shutil.rmtree(run, ignore_errors=True)  # An unfinished one would falsify the time.
        sys.argv = ["vaml", "train", f"data={data}", f"out={run}", f"seed={self.seed}"]
        sys.argv += ["trainer.progress=false", *self.config.options]
        began = time.process_time()
        with (self.folder / "train.txt").open("w") as out, contextlib.redirect_stdout(out):
            vaml_main()
        trained, agent = time.process_time(), vaml.load_agent(run)
        found = vaml.compare(self.log, agent, self.config.gamma, self.config.cvar, seed=self.seed)
        cpu = {"cpu": trained - began, "verdict_cpu": time.process_time() - trained}
        figures = self.score(lambda: lambda _, seen: agent.act_many(seen))
        return figures | cpu | {"comparison": found.summary()}

    def peer(self, method: str) -> dict[str, Any]:
        log, data, out = self.log, self.folder / "peer.npz", self.folder / f"d3rlpy-{method}"
        self.folder.mkdir(parents=True, exist_ok=True)
        np.savez(
            data,
            observations=self.vectors(log.observations),
            actions=np.asarray(log.actions),
            rewards=log.rewards,
            terminals=log.terminated,
            timeouts=log.truncated & ~log.terminated,
            action_size=self.actions.n if self.discrete else self.actions.shape[0],
            gamma=self.config.gamma,
        )
        if method == "fqe":
            np.save(out, vaml.load_agent(self.folder / "run").act_many(list(log.observations)))
        words = (
            HERE / "d3rlpy_side.py",
            method,
            self.config.peer_steps[method],
            self.seed,
            data,
            out,
        )
        command, pipe = [self.config.d3rlpy, *map(str, words)], subprocess.PIPE
        with subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True) as peer:

            def act(_: list[int], seen: list) -> list:
                assert peer.stdin and peer.stdout
                print(json.dumps(self.vectors(seen).tolist()), file=peer.stdin, flush=True)
                chosen = json.loads(peer.stdout.readline())
                return chosen if self.discrete else list(np.array(chosen, np.float32))

            scores = {} if method == "fqe" else self.score(lambda: act)
            peer.communicate()
        if peer.returncode:
            raise subprocess.CalledProcessError(peer.returncode, command)
        return json.loads(out.with_suffix(".json").read_bytes()) | scores

    def vectors(self, observations: Any) -> np.ndarray:
        """As d3rlpy takes them: a discrete one is one-hot."""
        array = np.asarray(observations)
        rows = array if array.ndim == 2 else np.eye(self.log.spaces()[0].n)[array]  # type: ignore[attr-defined]
        return rows.astype(np.float32)

    def score(self, start: Start) -> dict[str, float]:
        """The true mean return, and the mean and CVaR of the discounted one."""
        plain, discounted = self.returns(start, self.config.scored).T
        return {"return": plain.mean()} | self.discounted(discounted)

    def discounted(self, returns: np.ndarray) -> dict[str, float]:
        tail = np.sort(returns)[: round(self.config.cvar * len(returns))]
        return {"mean": returns.mean(), "cvar": tail.mean()}

    def returns(self, start: Start, episodes: int, least_discount: float = 0.0) -> np.ndarray:
        """Each episode's plain and discounted return, `[episodes, 2]`."""
        envs, returns = [self.task.make() for _ in range(TOGETHER)], []
        for first in range(10**6, 10**6 + episodes, TOGETHER):
            seen = {i: env.reset(seed=first + i)[0] for i, env in enumerate(envs)}
            act, totals, weights = start(), np.zeros((TOGETHER, 2)), np.ones(2)
            while seen and weights[1] >= least_discount:
                for i, action in zip(list(seen), act([*seen], [*seen.values()]), strict=True):
                    seen[i], reward, terminated, truncated, _ = envs[i].step(action)
                    totals[i] += weights * float(reward)
                    if terminated or truncated:
                        del seen[i]
                weights[1] *= self.config.gamma
            returns.append(totals)
        return np.concatenate(returns)


def kept(path: Path, compute: Callable[[], dict[str, Any]]) -> dict[str, Any]:
    if not path.exists():
        write_json(path, compute())
        print(f"Wrote {path}", flush=True)
    return json.loads(path.read_bytes())


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    rows = []
    for seed, level, name in itertools.product(config.seeds, config.levels, config.tasks):
        case = Case(config, name, level, seed)
        found = {method: case.run(method) for method in ("vaml", *config.peer_steps)}
        anchors = {at: Case(config, name, at, seed).logged()["return"] for at in ("none", "random")}
        row = {"task": name, "level": level, "seed": seed, "logged": case.logged()} | anchors
        row |= {"truth": case.truth()} if found["vaml"] else {}
        rows.append(row | {method: figures for method, figures in found.items() if figures})
    results = pd.json_normalize(rows)
    write_csv(results, Path(config.out, "results.csv"))
    print(summary(results))


if __name__ == "__main__":
    main(read_options(__file__))

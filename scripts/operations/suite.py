"""Default agents on the operations tasks, scored exactly. Finished runs are not trained again."""

import json
import shutil
import subprocess
import sys
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from omegaconf import DictConfig

import vaml
from scripts.operations import exact
from scripts.operations.tasks import TASKS, Inventory, rule
from scripts.study import read_options
from vaml.envs import run_episodes
from vaml.intervals import estimate
from vaml.plots import save_figure

WHOLE_EPISODES = "planner.gamma=1"


def trained(out: Path, name: str, steps: int, *options: str, before: Path | None = None) -> Path:
    """The folder of a finished run, which goes on from a shorter one `before` it."""
    folder = out / "-".join([name, *options, str(steps)]).replace("=", "_")
    if before and not folder.exists():
        shutil.copytree(before, folder)
    done = folder / "metrics.json"
    if not (done.exists() and json.loads(done.read_bytes())["env_steps"] == steps):
        task = name if name.startswith("Taxi") else f"scripts.operations.tasks:{name}-v0"
        command = [sys.executable, "-m", "vaml", "train", "resume=true", "trainer.progress=false"]
        command += [f"env.id={task}", f"steps={steps}", f"out={folder}", *options]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return folder


def inventory(config: DictConfig, seed: int) -> None:
    task, folder = Inventory(), None
    mdp = exact.mdp_of(task)
    for steps in config.inventory_steps:
        options = WHOLE_EPISODES, f"seed={seed}"
        folder = trained(Path(config.out), "Inventory", steps, *options, before=folder)
        agent = vaml.load_agent(folder)
        cost = -exact.mean_return(task, mdp, exact.as_policy(agent, task))
        played = run_episodes(
            partial(vaml.ModelEnv, agent.world, branch=False), rule, 1000
        ).returns()
        print(
            f"Inventory, seed {seed}, {steps} steps: cost {cost:.1f}. The rule in ModelEnv: mean "
            f"{estimate(played)}, worst 5% {estimate(played, 0.05)}"
        )


def near_optimal(config: DictConfig, seed: int) -> None:
    """The steps after which we, and MaskablePPO at its defaults, are within 2% of the optimum."""
    for name in config.near_optimal:
        task, folder = TASKS[name](), None
        mdp = exact.mdp_of(task)
        best = exact.mean_return(task, mdp, exact.best_for_the_mean(task, mdp))
        for steps in config.ladder:
            options = WHOLE_EPISODES, f"seed={seed}"
            folder = trained(Path(config.out), name, steps, *options, before=folder)
            score = exact.mean_return(task, mdp, exact.as_policy(vaml.load_agent(folder), task))
            if score >= 0.98 * best:
                break
        their_steps, theirs = maskable_ppo(name, seed, 0.98 * best, config.ppo_steps)
        print(
            f"{name}, seed {seed}: {score:.2f} after {steps} steps; MaskablePPO {theirs:.2f} after "
            f"{their_steps}; optimum {best:.2f}"
        )


def maskable_ppo(name: str, seed: int, target: float, most: int) -> tuple[int, float]:
    from sb3_contrib import MaskablePPO

    task = TASKS[name]()
    mdp, model = exact.mdp_of(task), MaskablePPO("MlpPolicy", TASKS[name](), gamma=1, seed=seed)

    def policy(state: Any, earned: np.ndarray) -> np.ndarray:
        mask = task.allowed(state)
        return model.predict(np.array([state]), action_masks=mask, deterministic=True)[0]

    score = -np.inf
    while score < target and model.num_timesteps < most:
        model.learn(model.n_steps, reset_num_timesteps=False)
        score = exact.mean_return(task, mdp, policy)
    return model.num_timesteps, score


def taxi(config: DictConfig, seed: int) -> None:
    for name in ("Taxi-v4", "UnmaskedTaxi"):
        folder = None
        for steps in config.taxi_steps:
            folder = trained(Path(config.out), name, steps, f"seed={seed}", before=folder)
            score = json.loads((folder / "metrics.json").read_bytes())["return"]
            print(f"{name}, seed {seed}, {steps} steps: {score:.2f}")


def cvar(config: DictConfig, seed: int) -> None:
    for name in ("Route", "Recovery", "Newsvendor"):
        task = TASKS[name]()
        options = WHOLE_EPISODES, f"planner={config.cvar_planner}", "planner.cvar=0.1"
        folder = trained(Path(config.out), name, config.cvar_steps, *options, f"seed={seed}")
        policies = (
            exact.best_for_the_mean(task, exact.mdp_of(task)),
            exact.as_policy(vaml.load_agent(folder), task),
        )
        neutral, ours = (float(exact.return_distribution(task, p).cvar(0.1)) for p in policies)
        best = exact.best_cvar(task, 0.1)
        share = (ours - neutral) / (best - neutral)
        print(
            f"{name}, seed {seed}: CVaR {ours:.2f}, which closes {share:.0%} of the gap "
            f"from {neutral:.2f} to {best:.2f}"
        )


def frontier(config: DictConfig, seed: int) -> None:
    """Mean against CVaR on the inventory."""
    if seed != config.seeds[0]:
        return
    out, task = Path(config.out), Inventory()
    steps, options = config.inventory_steps[0], (WHOLE_EPISODES, f"seed={seed}")
    policies: dict[str, exact.Policy] = {
        "the rule": lambda x, earned: np.full(len(earned), rule(x))
    }
    for level in config.levels:
        risk = [f"planner.cvar={level}"] * (level < 1)
        agent = vaml.load_agent(trained(out, "Inventory", steps, *options, *risk))
        policies[f"cvar={level}" if risk else "the mean"] = exact.as_policy(agent, task)
    figure = Figure((5, 3.6), layout="constrained")
    axis = figure.subplots()
    for label, policy in policies.items():
        returns = exact.return_distribution(task, policy)
        costs = -float(returns.mean), -float(returns.cvar(0.05))
        axis.scatter(*costs, label=label)
        print(f"Inventory, {label}: mean cost {costs[0]:.1f}, worst 5% {costs[1]:.1f}")
    axis.set(xlabel="mean cost", ylabel="mean cost of the worst 5% of episodes")
    axis.legend()
    save_figure(figure, out / "frontier.png")


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    parts = {part.__name__: part for part in (inventory, near_optimal, taxi, cvar, frontier)}
    for name in config.parts:
        for seed in config.seeds:
            parts[name](config, seed)


if __name__ == "__main__":
    main(read_options(__file__))

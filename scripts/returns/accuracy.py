"""Errors of return estimates against the true distributions, beside the alternatives."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from omegaconf import DictConfig

from scripts.returns.tasks import TASKS, Truth, empirical_cdf, logged_returns
from scripts.study import read_options
from vaml.data import Episodes, write_csv
from vaml.maxent import ReturnModel, fit_paper, fit_returns

Estimates = Iterator[tuple[str, np.ndarray]]
"""Each method's name, and its CDFs at the truth's states and grid."""


def model_cdf(model: ReturnModel, truth: Truth) -> np.ndarray:
    """A state whose return the model calls unknown is scored as one that it never saw."""
    probs = model(truth.states).probs
    if probs.isnan().any():
        probs = probs.where(probs.isfinite(), model([-1]).probs)
    cdf = np.pad(probs.cumsum(1).numpy(), ((0, 0), (1, 0)))
    return cdf[:, np.searchsorted(model.atoms.numpy(), truth.grid, side="right")]


def histograms(states: np.ndarray, returns: np.ndarray, truth: Truth) -> np.ndarray:
    """Each state's own returns, or all of them if it has none."""
    own = [returns[states == state] for state in truth.states]
    return np.array([empirical_cdf(part if len(part) else returns, truth.grid) for part in own])


def discrete(log: Episodes, gamma: float, truth: Truth) -> Estimates:
    states, returns = np.asarray(log.observations), logged_returns(log, gamma)
    episodes = np.roll(log.ends, 1).cumsum()
    first = np.unique(episodes * (states.max() + 1) + states, return_index=True)[1]
    yield "first visit", histograms(states[first], returns[first], truth)
    yield "every visit", histograms(states, returns, truth)

    # The paper's answer depends on where zero is, so it also gets returns centred on zero.
    centre = (returns.min() + returns.max()) / 2
    centred = replace(log, rewards=log.rewards - centre * np.where(log.terminated, 1, 1 - gamma))
    yield "paper", model_cdf(fit_paper(log, gamma), truth)
    moved = truth._replace(grid=truth.grid - centre)
    yield "paper, centred", model_cdf(fit_paper(centred, gamma), moved)


def quantile_forests(log: Episodes, gamma: float, truth: Truth) -> Estimates:
    from quantile_forest import ExtraTreesQuantileRegressor, RandomForestQuantileRegressor

    returns, levels = logged_returns(log, gamma), (np.arange(200) + 0.5) / 200
    settings = [("extra", ExtraTreesQuantileRegressor, leaf, 4) for leaf in (10, 20, 50, 100, 200)]
    settings += [("random", RandomForestQuantileRegressor, leaf, 2) for leaf in (100, 400)]
    for name, kind, leaf, features in settings:
        forest = kind(32, min_samples_leaf=leaf, max_features=features, max_samples_leaf=None)
        forest.set_params(random_state=0).fit(log.observations, returns)
        quantiles = forest.predict(truth.states, levels.tolist(), weighted_leaves=True)
        yield f"{name} {leaf}", np.array([empirical_cdf(row, truth.grid) for row in quantiles])


def mishandled_cuts(log: Episodes, gamma: float, truth: Truth) -> Estimates:
    yield "cuts as ends", model_cdf(fit_returns(replace(log, terminated=log.ends), gamma), truth)


# Each study's rivals, and its tasks with their time limits.
STUDIES: dict[str, tuple[Callable[..., Estimates], Mapping[str, int | None]]] = {
    "discrete": (discrete, dict.fromkeys(["GridWorld", "FrozenLake", "CliffWalking", "Taxi"])),
    "cartpole": (quantile_forests, {"CartPole": None}),
    "truncation": (mishandled_cuts, {"FrozenLake": 100}),
    "pendulum": (mishandled_cuts, {"Pendulum": 200}),
}


def main(config: DictConfig) -> None:
    rivals, limits = STUDIES[config.study]
    rows = []
    for name, limit in limits.items():
        task = TASKS[name]()
        for episodes in config.episodes:
            for seed in range(config.seeds):
                log, truth = task.log(episodes, seed, limit), task.truth
                model = fit_returns(log, task.gamma)
                estimates = [("default", model_cdf(model, truth)), *rivals(log, task.gamma, truth)]
                for method, cdf in estimates:
                    errors = truth.wasserstein(cdf), truth.cvar_error(cdf)
                    rows.append((name, episodes, seed, model.estimator, method, *errors))
    columns = ["task", "episodes", "seed", "chosen", "method", "W1", "CVaR error"]
    results = pd.DataFrame(rows, columns=columns)
    write_csv(results, Path(config.out, f"{config.study}.csv"))
    groups = results.groupby(["task", "episodes", "method"], sort=False)[["W1", "CVaR error"]]
    print(groups.agg(["mean", "sem"]).to_string(float_format="{:.3g}".format))
    print(results[results["method"] == "default"].groupby("task")["chosen"].value_counts())


if __name__ == "__main__":
    main(read_options(__file__))

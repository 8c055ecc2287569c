"""A learned aggregation against a uniform one, as VAML's value space and the planner's basis."""

from collections.abc import Iterator
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import torch
from omegaconf import DictConfig
from torch import Tensor

from scripts.study import read_options
from vaml.data import Transitions
from vaml.envs import make_env, run_episodes
from vaml.features import Aggregation, expect
from vaml.losses import value_aware
from vaml.maxent import fit_returns
from vaml.models import FiniteExponential
from vaml.planners import FiniteMDP
from vaml.planners.linear import projected_value_iteration
from vaml.spaces import Codec


def plan(
    features: Aggregation, actions: Codec, data: Transitions, config: DictConfig
) -> tuple[Tensor, Tensor]:
    """Fit a model by VAML on the features, and plan in their span. Gives V and actions `[S]`."""
    states = features.states
    model = FiniteExponential(states, actions, Aggregation(states), statistics=features)
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(config.updates):
        optimizer.zero_grad()
        value_aware(model, data.sample(512), features).mean().backward()
        optimizer.step()

    # Rewards and continuations are logged means. An action that was never tried pays the least.
    pairs = actions.index(data.actions) * states.count + states.index(data.states)

    def logged_mean(values: Tensor, otherwise: float) -> Tensor:
        table = torch.full([actions.count * states.count], otherwise)
        table.scatter_reduce_(0, pairs, values.float(), "mean", include_self=False)
        return table.view(actions.count, -1).double()

    rewards = logged_mean(data.rewards, data.rewards.min().item())
    every = states.enumerate()
    distributions = [model(every, action.expand(len(every), -1)) for action in actions.enumerate()]
    following = torch.cat(
        [expect(features, distribution).mean for distribution in distributions]
    ).detach()
    successors = logged_mean(~data.terminated, 1.0)[..., None] * following
    basis, seen = features(every).double(), states.index(data.states).unique()
    _, weights = projected_value_iteration(
        basis[seen], rewards[:, seen], successors[:, seen], config.gamma, sweeps=500
    )
    return basis @ weights, (rewards + config.gamma * successors @ weights).argmax(0)


def equal_runs(learned: Aggregation, seen: Tensor) -> Aggregation:
    """As many cells, filled with the seen states in order. Unseen states keep their own cell."""
    cells = learned.cells.clone()
    cells[seen] = torch.arange(len(seen)) * (cells[seen].max() + 1) // len(seen)
    return Aggregation(learned.states, cells)


def compare(env_id: str, config: DictConfig) -> Iterator[dict[str, object]]:
    make = partial(make_env, env_id, time_limit=config.time_limit)
    env = make()
    states, actions, mdp = (
        Codec(env.observation_space),
        Codec(env.action_space),
        FiniteMDP.from_env(env),
    )
    starts = torch.tensor(env.get_wrapper_attr("initial_state_distrib"))
    optimal, best = mdp.value_iteration(config.gamma).max(1)

    def behave(state: int, epsilon: float, rng: np.random.Generator) -> int:
        return int(rng.integers(actions.count) if rng.random() < epsilon else best[state])

    for epsilon, seed in product(config.epsilons, range(config.seeds)):
        policy = partial(behave, epsilon=epsilon, rng=np.random.default_rng(seed))
        log = run_episodes(make, policy, config.episodes, seed)
        data = log.transitions(states, actions)
        for cells in config.cells:
            learned = fit_returns(log, config.gamma, cells=cells).aggregation(states)
            assert isinstance(learned, Aggregation)
            uniform = equal_runs(learned, states.index(data.states).unique())
            for name, features in [("learned", learned), ("uniform", uniform)]:
                torch.manual_seed(seed)
                values, chosen = plan(features, actions, data, config)
                yield {
                    "env": f"{env_id} (optimum {starts @ optimal:.3g})",
                    "epsilon": epsilon,
                    "cells": cells,
                    "aggregation": name,
                    "return": float(starts @ mdp.evaluate(chosen, config.gamma)),
                    "value error": float(
                        (values - optimal)[states.index(data.states)].abs().mean()
                    ),
                }


def main(config: DictConfig) -> None:
    results = pd.DataFrame(row for env_id in config.envs for row in compare(env_id, config))
    summary = results.groupby(["env", "epsilon", "cells", "aggregation"]).agg(["mean", "sem"])
    print(summary.to_string(float_format="{:.3g}".format))


if __name__ == "__main__":
    main(read_options(__file__))

"""`vaml returns`."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import torch

from vaml.agent import load_agent
from vaml.cli.options import Config, check_options, given_options, refuse_unused
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.return_plots import comparison_figure, distributions_figure, partition_figure
from vaml.cli.runs import CONFIG, READING, claimed, read_config, read_data, reading_of
from vaml.cli.tasks import env_of_run
from vaml.data import Episodes, summarise, write_csv
from vaml.data.summary import printable
from vaml.envs import make_env, run_episodes
from vaml.errors import VamlError
from vaml.folders import MODEL_FILES
from vaml.maxent import ReturnModel, cell_table, factorise, fit_paper, fit_returns, state_table
from vaml.maxent.estimate.fitting import check_gamma
from vaml.maxent.evidence import MOST_UNKNOWN, RARE
from vaml.maxent.model import check_levels
from vaml.maxent.states import DiscreteStates
from vaml.models.episodes import encoded, with_history
from vaml.models.world import World, pay
from vaml.offline.comparison import Comparison, compare
from vaml.plots import save_figure
from vaml.spaces.pictures import has_picture
from vaml.storage import write_json

DEFAULT_GAMMA = 0.99
_RESULTS = (
    *(*MODEL_FILES, "cells.csv", "states.csv", "distributions.png", "partition.png"),
    *("comparison.json", "comparison.png", "changes.csv"),
)
_MOST_CHANGES = 10


def run(config: Config) -> None:
    given, out = given_options("returns", config), Path(config["out"])
    import_plugins(config)
    torch.set_num_threads(config["threads"])
    torch.manual_seed(config["seed"])
    fit = _method(config, given)
    quantiles, cvar = config["quantiles"], config["cvar"]
    quantiles = quantiles if isinstance(quantiles, list) else [quantiles]
    check_levels([*quantiles, cvar])
    if config["gamma"] is not None:
        check_gamma(config["gamma"])

    with claimed(out, config, _RESULTS, resumes=False):
        episodes, gamma, comparison = _episodes(config, given)
        model = fit(episodes, gamma)
        model.save(out)
        cells = cell_table(model, quantiles, cvar)
        write_csv(cells, out / "cells.csv")
        if isinstance(model.states, DiscreteStates):
            write_csv(state_table(model, quantiles, cvar), out / "states.csv")
        save_figure(distributions_figure(model), out / "distributions.png")
        save_figure(partition_figure(model, episodes), out / "partition.png")
        if comparison:
            write_json(out / "comparison.json", comparison.summary())
            write_csv(comparison.changes, out / "changes.csv")
            save_figure(comparison_figure(comparison), out / "comparison.png")
    _report(model, cells, comparison)
    print(f"Saved the model, tables and plots in {out}")


def _method(config: Config, given: set[str]) -> Callable[[Episodes, float], ReturnModel]:
    options = {key: config[key] for key in ("cells", "markov", "seed")}
    check_options(fit_returns, "", options)
    match config["method"]:
        case "auto":
            refuse_unused(given, ["paper"], "without method=paper")
            return partial(fit_returns, **options)
        case "paper" if config["cells"] is None:
            refuse_unused(given, ["markov"], "to method=paper")
            paper = check_options(factorise, "paper", config["paper"])
            return partial(fit_paper, seed=config["seed"], **paper)
        case "paper":
            raise VamlError("method=paper takes no cells=. Set paper.beta or paper.max_splits.")
    raise VamlError(f"method must be auto or paper, not {config['method']!r}.")


def _episodes(config: Config, given: set[str]) -> tuple[Episodes, float, Comparison | None]:
    """Read, play or simulate the episodes, and give their discount.

    A policy that has a log behind it is also compared with that log's controller.
    """
    data, run, env = config["data"], config["run"], config["env"]
    has_data = data is not None
    if (has_data and env["id"]) or not (has_data or run or env["id"]):
        raise VamlError("Give one source of episodes: data=FILE, run=DIR or env.id=NAME.")
    refuse_unused(given, ["policy" if run else "reward"], "with run=" if run else "without run=")
    is_bare = run and Path(run, MODEL_FILES[0]).exists() and not Path(run, CONFIG).exists()
    stored = read_config(run) if run and not is_bare else {}
    has_log = has_data or (stored.get("data") and not stored.get("steps") and not env["id"])
    is_judged = has_log and (run or config["policy"])
    plays = not has_log or (not has_data and stored["env"]["id"])
    if not has_log:
        refuse_unused(given, READING, "without data=, since it says how to read a file")
    if not is_judged:
        refuse_unused(given, ["updates"], "unless a policy is judged on a log")
    if not plays:
        used = "env.time_limit" if is_judged else "env.history"
        refuse_unused(given - {used}, ["env", "episodes"], "to a log")
    check_options(make_env, "env", {name: env[name] for name in ("history", "time_limit")})

    policy = user_function(config, "policy")
    policy = load_agent(run, reward=user_function(config, "reward")) if run else policy
    usual_gamma = policy.planner.gamma if run else DEFAULT_GAMMA
    gamma = usual_gamma if config["gamma"] is None else config["gamma"]
    comparison = _judge(config, stored, given, policy, gamma) if is_judged else None
    if plays:
        episodes = _play(config, given, policy)
    else:
        episodes = comparison.simulated if comparison else read_data(config)
    if run and (policy.world.window.length > 1 or has_picture(policy.world.observations.space)):
        return encoded(episodes, policy.world.encoder, policy.world.actions), gamma, comparison
    return episodes if run else with_history(episodes, env["history"]), gamma, comparison


def _judge(
    config: Config, stored: Config, given: set[str], policy: Any, gamma: float
) -> Comparison:
    log = read_data(config | reading_of(stored, config, given))
    if config["reward"] and not log.has_rewards:
        log = _with_rewards(log, policy.world)
    limit = config["env"]["time_limit"]
    if limit is None and stored:
        limit = policy.world.time_limit
    options = {"time_limit": limit, "updates": config["updates"], "seed": config["seed"]}
    return compare(log, policy, gamma, config["cvar"], **check_options(compare, "", options))


def _play(config: Config, given: set[str], policy: Any) -> Episodes:
    check_options(run_episodes, "", {"episodes": config["episodes"]})
    if config["run"] is not None:
        make = env_of_run(Path(config["run"]), config["env"], given)
    else:
        make = partial(make_env, **check_options(make_env, "env", config["env"]))
        with make() as probe:
            actions = probe.action_space
        actions.seed(config["seed"])
        policy = policy or (lambda _: actions.sample())
    episodes = run_episodes(make, policy, config["episodes"], config["seed"])
    print(f"Played {summarise(episodes)}")
    return episodes


def _with_rewards(log: Episodes, world: World) -> Episodes:
    """A log without rewards, paid by the world's reward function."""
    assert world.reward is not None
    steps = log.transitions(world.observations, world.actions)
    steps = steps._replace(rewards=pay(world.reward, *steps[:2], steps.next_states))
    paid = Episodes.from_transitions(steps, world.observations, world.actions)
    return replace(paid, state_names=log.state_names, action_names=log.action_names)


def _report(model: ReturnModel, cells: pd.DataFrame, comparison: Comparison | None) -> None:
    """The comparison or, if there is none, the cells."""
    if comparison:
        print(f"\n{comparison}\n\nWhere the actions change:")
        _print_table(comparison.changes.head(_MOST_CHANGES), "where")
        return
    print(f"Discount: {model.gamma:g}. Estimate: {model.estimator}.\n")
    _print_table(cells, "states")
    for caution in _cautions(model):
        print(caution)


def _print_table(table: pd.DataFrame, last: str) -> None:
    """With one column of long texts at the end."""
    rest = table.drop(columns=last).map(lambda x: printable(x) if isinstance(x, str) else x)
    rest = rest.rename(columns=printable)
    text = rest.to_string(index=False, float_format="{:.4g}".format, na_rep="unknown")
    for row, words in zip(text.split("\n"), map(printable, [last, *table[last]]), strict=True):
        print(f"{row}  {words if len(words) <= 80 else words[:77] + '...'}")
    print()


def _cautions(model: ReturnModel) -> Iterator[str]:
    if not model.markov:
        yield (
            "This log is not Markov: an episode's past foretells more than its state does. Bellman "
            "estimates are ruled out. Add what is hidden to the state, if it was logged."
        )
    if model.evidence and (model.evidence.unknown > MOST_UNKNOWN).any():
        yield (
            "Some returns are unknown: episodes were cut where the log has nothing to continue "
            "them with. Log longer episodes or lower gamma. If nothing follows an episode's end, "
            "pass 'columns={terminated:true,truncated:null}'."
        )
    discrete = isinstance(model.states, DiscreteStates)
    if discrete and (rare := (model.count(model.states.names) < RARE).sum()):
        yield f"States with fewer than {RARE} visits: {rare:,}. states.csv gives each one's count."

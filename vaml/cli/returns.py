"""`vaml returns`."""

from collections.abc import Callable, Iterator
from functools import partial
from inspect import signature
from pathlib import Path

import pandas as pd
import torch

from vaml.agent import load_agent
from vaml.cli.options import Config, check_options
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.return_plots import distributions_figure, partition_figure
from vaml.cli.runs import READING, claimed, read_data, stored_env
from vaml.data import Episodes, summarise, write_csv
from vaml.data.summary import printable
from vaml.envs import make_env, run_episodes
from vaml.errors import VamlError, check_positive
from vaml.maxent import ReturnModel, cell_table, factorise, fit_paper, fit_returns, state_table
from vaml.maxent.evidence import MOST_UNKNOWN, RARE
from vaml.maxent.fitting import check_gamma
from vaml.maxent.model import check_levels
from vaml.maxent.states import DiscreteStates
from vaml.plots import save_figure

DEFAULT_GAMMA = 0.99


def run(config: Config) -> None:
    import_plugins(config)
    check_positive(threads=config["threads"])
    torch.set_num_threads(config["threads"])
    fit = _method(config)
    quantiles, cvar = config["quantiles"], config["cvar"]
    quantiles = quantiles if isinstance(quantiles, list) else [quantiles]
    check_levels([*quantiles, cvar])
    if config["gamma"] is not None:
        check_gamma(config["gamma"])

    with claimed(config["out"], config) as out:
        episodes, usual_gamma = _episodes(config)
        if config["data"] is None:
            print(f"Played {summarise(episodes)}")
        model = fit(episodes, usual_gamma if config["gamma"] is None else config["gamma"])
        model.save(out)
        cells = cell_table(model, quantiles, cvar)
        write_csv(cells, out / "cells.csv")
        if isinstance(model.states, DiscreteStates):
            write_csv(state_table(model, quantiles, cvar), out / "states.csv")
        save_figure(distributions_figure(model), out / "distributions.png")
        save_figure(partition_figure(model, episodes), out / "partition.png")
    _report(model, cells, out)


def _method(config: Config) -> Callable[[Episodes, float], ReturnModel]:
    options = {key: config[key] for key in ("cells", "markov", "seed")}
    check_options(fit_returns, "", options)
    if config["seed"] < 0:
        raise VamlError(f"seed must be 0 or more, not {config['seed']}.")
    match config["method"]:
        case "auto":
            return partial(fit_returns, **options)
        case "paper" if config["cells"] is None:
            paper = check_options(factorise, "paper", config["paper"])
            return partial(fit_paper, seed=config["seed"], **paper)
        case "paper":
            raise VamlError("method=paper takes no cells=. Set paper.beta or paper.max_splits.")
    raise VamlError(f"method must be auto or paper, not {config['method']!r}.")


def _episodes(config: Config) -> tuple[Episodes, float]:
    """Read or play the episodes. Also gives the discount to use if the user names none."""
    data, run, env = config["data"], config["run"], config["env"]
    if (data is None) == (run is None and env["id"] is None):
        raise VamlError("Give one source of episodes: data=FILE, run=DIR or env.id=NAME.")
    if config["policy"] is not None and (data is not None or run is not None):
        raise VamlError("policy= goes with env.id= alone, since data and runs have their own.")
    check_options(make_env, "env", {name: env[name] for name in env.keys() - {"id"}})
    usual = {name: option.default for name, option in signature(make_env).parameters.items()}
    changes = {name: value for name, value in env.items() if value not in (None, {}, usual[name])}
    if data is not None:
        if changes:
            raise VamlError(f"env.{min(changes)} does not apply to data=. Leave it out.")
        return read_data(config), DEFAULT_GAMMA
    if unused := [name for name in READING if config[name] is not None]:
        raise VamlError(f"{unused[0]}= says how to read a file. Give data=, or leave it out.")

    check_options(run_episodes, "", {"episodes": config["episodes"]})
    play = partial(run_episodes, episodes=config["episodes"], seed=config["seed"])
    if run is not None:
        stored = stored_env(run, env["id"])
        changes["kwargs"] = (stored.get("kwargs") or {}) | changes.get("kwargs", {})
        make = partial(make_env, **stored | changes)
        agent = load_agent(str(run), reward=user_function(config, "reward"))
        return play(make, agent), agent.planner.gamma
    make = partial(make_env, **env)
    with make() as probe:
        actions = probe.action_space
    actions.seed(config["seed"])
    policy = user_function(config, "policy") or (lambda _: actions.sample())
    return play(make, policy), DEFAULT_GAMMA


def _report(model: ReturnModel, cells: pd.DataFrame, out: Path) -> None:
    print(f"Discount: {model.gamma:g}. Estimate: {model.estimator}.\n")
    numbers = cells.drop(columns="states")
    table = numbers.to_string(index=False, float_format="{:.4g}".format, na_rep="unknown")
    header, *rows = table.splitlines()
    print(f"{header}  states")
    for row, states in zip(rows, map(printable, cells["states"]), strict=True):
        print(f"{row}  {states if len(states) <= 80 else states[:77] + '...'}")
    print("", *_cautions(model), f"Saved the model, tables and plots in {out}", sep="\n")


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

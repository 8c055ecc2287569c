"""`vaml returns`."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import pandas as pd
import torch

from vaml.agent import load_agent
from vaml.cli.options import Config, check_options, given_options, refuse_unused
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.return_plots import distributions_figure, partition_figure
from vaml.cli.runs import READING, claimed, read_data
from vaml.cli.tasks import env_of_run
from vaml.data import Episodes, summarise, write_csv
from vaml.data.summary import printable
from vaml.envs import make_env, run_episodes
from vaml.errors import VamlError
from vaml.folders import MODEL_FILES
from vaml.maxent import ReturnModel, cell_table, factorise, fit_paper, fit_returns, state_table
from vaml.maxent.evidence import MOST_UNKNOWN, RARE
from vaml.maxent.fitting import check_gamma
from vaml.maxent.model import check_levels
from vaml.maxent.states import DiscreteStates
from vaml.models.episodes import encoded, with_history
from vaml.plots import save_figure
from vaml.spaces.pictures import has_picture

DEFAULT_GAMMA = 0.99
_RESULTS = (*MODEL_FILES, "cells.csv", "states.csv", "distributions.png", "partition.png")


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
        episodes, usual_gamma = _episodes(config, given)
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


def _episodes(config: Config, given: set[str]) -> tuple[Episodes, float]:
    """Read or play the episodes. Also gives the discount to use if the user names none."""
    data, run, env = config["data"], config["run"], config["env"]
    if (data is None) == (run is None and env["id"] is None):
        raise VamlError("Give one source of episodes: data=FILE, run=DIR or env.id=NAME.")
    if config["policy"] is not None and (data is not None or run is not None):
        raise VamlError("policy= goes with env.id= alone, since data and runs have their own.")
    if run is None:
        refuse_unused(given, ["reward"], "without run=")
    if data is not None:
        refuse_unused(given - {"env.history"}, ["env", "episodes"], "to data=")
        history = check_options(make_env, "env", {"history": env["history"]})["history"]
        return with_history(read_data(config), history), DEFAULT_GAMMA
    refuse_unused(given, READING, "without data=, since it says how to read a file")

    check_options(run_episodes, "", {"episodes": config["episodes"]})
    play = partial(run_episodes, episodes=config["episodes"], seed=config["seed"])
    if run is not None:
        make = env_of_run(Path(run), env, given)
        agent = load_agent(run, reward=user_function(config, "reward"))
        played, world = play(make, agent), agent.world
        if world.window.length > 1 or has_picture(world.observations.space):
            played = encoded(played, world.encoder, world.actions)
        return played, agent.planner.gamma
    make = partial(make_env, **check_options(make_env, "env", env))
    with make() as probe:
        actions = probe.action_space
    actions.seed(config["seed"])
    policy = user_function(config, "policy") or (lambda _: actions.sample())
    return with_history(play(make, policy), env["history"]), DEFAULT_GAMMA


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

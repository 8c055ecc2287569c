"""From a training config to a `Loop`."""

import inspect
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from vaml import registry
from vaml.agent import Agent
from vaml.cli.options import Config, check_options
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import read_data
from vaml.data import Transitions
from vaml.envs import make_env
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError
from vaml.features import FeatureMap, History
from vaml.losses import Term
from vaml.models import World
from vaml.models.exponential import fits_table
from vaml.planners import Planner
from vaml.spaces import Codec, action_codec
from vaml.training import Loop


def build_loop(config: Config) -> Loop:
    """Build everything, replacing each `auto` in `config` by what it stands for."""
    import_plugins(config)
    check_options(Loop, "", {"seed": config["seed"], "steps": config["steps"]})
    torch.manual_seed(config["seed"])
    env_options = check_options(make_env, "env", config["env"]) if config["env"]["id"] else None
    make = partial(make_env, **env_options) if env_options else None
    states, actions, time_limit, data = _task(config, make)
    _resolve_auto(config, states, actions)

    features = _features(config["features"], states)
    inputs = _features({"name": config["model"].get("inputs")}, states)
    linear = {"inputs": inputs} if inputs else {}
    model = _construct("model", config["model"] | linear, states, actions)
    reward = user_function(config, "reward")
    world = World(model, reward, time_limit, **check_options(World, "heads", config["heads"]))
    basis = {"features": features} if _takes_features(config["planner"]) else {}
    planner = _construct("planner", config["planner"] | basis, states, actions)

    critic = user_function(config, "critic")
    if critic is not None and features is not None and not basis:
        raise VamlError("features= and critic= would both drive the loss. Give only one.")
    terms = {
        name: _term(name, options, planner, features, critic)
        for name, options in config["loss"].items()
    }
    loop_options = check_options(Loop, "loop", config["loop"])
    agent = Agent(world, planner)
    return Loop(agent, terms, make, config["steps"], data, config["seed"], **loop_options)


def _task(config: Config, make: Any) -> tuple[Codec, Codec, int | None, Transitions | None]:
    """Codecs and time limit, from the environment or else from the data, and that data."""
    episodes = read_data(config, allow_labels=make is None) if config["data"] else None
    if episodes and (episodes.labels or episodes.action_labels):  # For the user to look up.
        config["labels"] = {
            "states": list(episodes.labels or []),
            "actions": list(episodes.action_labels or []),
        }
    if make:
        with make() as env:
            spaces, time_limit = (env.observation_space, env.action_space), time_limit_of(env)
    else:
        assert episodes is not None
        spaces, time_limit = episodes.spaces(), config["env"]["time_limit"] or episodes.time_limit
        if spaces[1] is None:
            raise VamlError(f"{config['data']} has no actions. A model needs an 'action' column.")
    states, actions = Codec(spaces[0]), action_codec(spaces[1])
    return states, actions, time_limit, episodes.transitions(states, actions) if episodes else None


def _resolve_auto(config: Config, states: Codec, actions: Codec) -> None:
    if config["model"]["name"] == "auto":
        config["model"]["name"] = "exponential" if states.finite else "gaussian"
    if config["planner"]["name"] == "auto":
        config["planner"] = _auto_planner(config["planner"], fits_table(states, actions))
    if _takes_features(config["planner"]) and config["features"]["name"] == "planner":
        config["features"] = {"name": "aggregation" if states.finite else "rbf"}


def _auto_planner(options: Config, tabular: bool) -> Config:
    """`options` hold the defaults of `fvi`, and whatever the user changed or added."""
    chosen = options | {"name": "tabular" if tabular else "fvi"}
    own = _parameters("planner", chosen)
    for name, parameter in _parameters("planner", {"name": "fvi"}).items():
        if name not in own and chosen.pop(name, parameter.default) != parameter.default:
            raise VamlError(
                f"This task is small enough for the tabular planner, which has no {name}. "
                f"Leave planner.{name} out, or add planner=fvi."
            )
    return chosen | {"gamma": own["gamma"].default} if chosen["gamma"] is None else chosen


def _takes_features(planner: Config) -> bool:
    return "features" in _parameters("planner", planner)


def _parameters(kind: str, options: Config) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(registry.lookup(kind, options["name"])).parameters


def _construct(kind: str, options: Config, *arguments: Any) -> Any:
    options = dict(options)
    constructor = registry.lookup(kind, options.pop("name"))
    try:
        return constructor(*arguments, **check_options(constructor, kind, options))
    except TypeError as error:
        raise VamlError(f"A {kind} option is wrong: {error}. See `vaml train --help`.") from error


def _features(options: Config, states: Codec) -> FeatureMap | None:
    if options["name"] in (None, "planner"):
        return None
    if options["name"] == "learned":
        from vaml.maxent import load_returns

        return load_returns(str(options["run"])).aggregation(states)
    return _construct("features", options, states)


def _term(
    name: str, options: Config, planner: Planner, features: FeatureMap | None, critic: Any
) -> Term:
    """A term, whose `reads` picks what the loss gets as its features."""
    options = dict(options)
    if "name" not in options:
        raise VamlError(f"loss.{name} is not among the chosen losses. Use loss=[vaml,{name}].")
    loss, reads = registry.lookup("loss", options.pop("name")), options.pop("reads", "features")
    value = planner.value if critic is None else critic
    if reads == "features":
        source = next((x for x in (critic, features) if x is not None), planner.features)
    elif reads == "value":
        source = value
    elif reads == "values":
        length = options.pop("length")
        source = History(value, length) if isinstance(value, nn.Module) else value
    else:
        raise VamlError(f"loss.{name}.reads must be features, value or values, not {reads!r}.")
    check_options(Term, f"loss.{name}", options)
    own = inspect.signature(Term).parameters
    check_options(loss, f"loss.{name}", {k: v for k, v in options.items() if k not in own})
    return Term(loss, source, **options)

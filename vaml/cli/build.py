"""From a training config to a `Loop`."""

from collections.abc import Mapping
from functools import partial
from inspect import Parameter, signature
from typing import Any

import torch

from vaml import registry
from vaml.agent import Agent
from vaml.cli.options import Config, check_options
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import read_data
from vaml.data import Transitions
from vaml.envs import make_env
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError
from vaml.features import FeatureMap
from vaml.losses import Term
from vaml.losses.anchored import LATENT_ANCHOR
from vaml.models import World
from vaml.models.encoders import is_wide
from vaml.models.exponential import fits_table
from vaml.planners import Planner
from vaml.planners.mpc import PredictiveControl
from vaml.spaces import Codec, action_codec
from vaml.training import Loop


def build_loop(config: Config) -> Loop:
    """Build everything, replacing each `auto` in `config` by what it stands for."""
    import_plugins(config)
    check_options(Loop, "", {"seed": config["seed"], "steps": config["steps"]})
    torch.manual_seed(config["seed"])
    env_options = check_options(make_env, "env", config["env"]) if config["env"]["id"] else None
    make = partial(make_env, **env_options) if env_options else None
    observations, actions, time_limit, data = _task(config, make)
    _resolve_auto(config, observations, actions, data)
    encoder = _construct("encoder", config["encoder"], observations)
    states = encoder.states

    features = _features(config["features"], states)
    inputs = _features({"name": config["model"].get("inputs")}, states)
    linear = {"inputs": inputs} if inputs else {}
    model = _construct("model", config["model"] | linear, states, actions)
    heads = check_options(World, "heads", config["heads"])
    world = World(model, user_function(config, "reward"), time_limit, encoder=encoder, **heads)
    planner = _planner(config["planner"], states, actions, features)

    critic = user_function(config, "critic")
    if critic is not None and encoder.latent:
        raise VamlError("A critic reads observations, so it needs encoder=none.")
    features = None if _takes_features(config["planner"]) else features
    if critic is not None and features is not None:
        raise VamlError("features= and critic= would both drive the loss. Give only one.")
    terms = {name: _term(name, term, features, critic) for name, term in config["loss"].items()}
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


def _resolve_auto(
    config: Config, observations: Codec, actions: Codec, data: Transitions | None
) -> None:
    if config["encoder"]["name"] == "auto":
        reads_observations = config["reward"] or config["critic"]
        is_latent = is_wide(observations, data) and not reads_observations
        config["encoder"]["name"] = "mlp" if is_latent else "none"
    finite = observations.finite and config["encoder"]["name"] == "none"
    if config["model"]["name"] == "auto":
        config["model"]["name"] = "exponential" if finite else "gaussian"
    if config["encoder"]["name"] == "mlp":
        _suit_latent_states(config)
    planner = config["planner"]
    choice = "base" if "base" in planner else "name"
    if planner[choice] == "auto":
        planner[choice] = "tabular" if finite and fits_table(observations, actions) else "fvi"
        _drop_foreign_options(planner, planner[choice])
    elif choice == "base":
        _drop_foreign_options(planner, planner[choice])
    if _takes_features(planner) and config["features"]["name"] == "planner":
        config["features"] = {"name": "aggregation" if finite else "rbf"}


def _suit_latent_states(config: Config) -> None:
    if config["model"]["name"] == "gaussian":
        config["model"].setdefault("layer_norm", True)
    for term in config["loss"].values():
        if term.get("anchor", 0) is None:
            term["anchor"] = LATENT_ANCHOR


def _drop_foreign_options(options: Config, chosen: str) -> None:
    """`options` hold the defaults of `fvi`, and whatever the user changed or added."""
    own = _parameters("planner", chosen)
    if options["gamma"] is None:
        options["gamma"] = own.get("gamma", _parameters("planner", "fvi")["gamma"]).default
    for name, parameter in _parameters("planner", "fvi").items():
        if name not in own and options.pop(name, parameter.default) != parameter.default:
            raise VamlError(
                f"The planner here is {chosen}, which has no {name}. Leave planner.{name} out, "
                f"or add {'planner.base' if 'base' in options else 'planner'}=fvi."
            )


def _planner(
    options: Config, states: Codec, actions: Codec, features: FeatureMap | None
) -> Planner:
    """A planner, or a search around the `base` planner that takes the options it does not know."""
    if "base" not in options:
        basis = {"features": features} if _takes_features(options) else {}
        return _construct("planner", options | basis, states, actions)
    known = {
        "name",
        *_parameters("planner", options["name"]),
        *signature(PredictiveControl).parameters,
    }
    own = {name: value for name, value in options.items() if name in known and name != "base"}
    rest = {name: value for name, value in options.items() if name not in known}
    base = _planner(rest | {"name": options["base"]}, states, actions, features)
    return _construct("planner", own, base)


def _takes_features(planner: Config) -> bool:
    return "features" in _parameters("planner", planner.get("base") or planner["name"])


def _parameters(kind: str, name: str) -> Mapping[str, Parameter]:
    return signature(registry.lookup(kind, name)).parameters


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


def _term(name: str, options: Config, features: FeatureMap | None, critic: Any) -> Term:
    """A term that reads the user's critic, or the chosen features, or else the planner."""
    options = dict(options)
    if "name" not in options:
        raise VamlError(f"loss.{name} is not among the chosen losses. Use loss=[vaml,{name}].")
    loss = registry.lookup("loss", options.pop("name"))
    if options.get("reads") == "values":
        options = {"length": 4} | options | {"reads": "value"}
    fixed = features if options.get("reads", "features") == "features" else None
    check_options(Term, f"loss.{name}", options)
    own = signature(Term).parameters
    check_options(loss, f"loss.{name}", {k: v for k, v in options.items() if k not in own})
    return Term(loss, fixed if critic is None else critic, **options)

"""From a training config to a `Loop`."""

from collections.abc import Collection
from functools import partial
from inspect import signature
from pathlib import Path
from typing import Any

import torch

from vaml import registry
from vaml.agent import Agent
from vaml.cli.components import construct, parameters_of
from vaml.cli.options import Config, among, check_options, refuse_unused
from vaml.cli.planning import build_planner, resolve_planner, resolve_rounds, takes_features
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import READING, read_data, saved_codecs, take_over
from vaml.cli.tasks import check_spaces
from vaml.data import Episodes, Transitions
from vaml.envs import make_env
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError
from vaml.features import FeatureMap
from vaml.losses import Term, likelihood
from vaml.models import FiniteExponential, Model, Shifted, World
from vaml.models.counts import suits_counts
from vaml.models.encoders import suitable_encoder
from vaml.models.exponential import LinearParameters
from vaml.models.world import pay
from vaml.spaces import Codec, Window, action_codec, observation_codec
from vaml.spaces.pictures import has_picture
from vaml.training import Loop


def build_loop(config: Config, given: Collection[str] = (), saved: Path | None = None) -> Loop:
    """Build everything, replacing each `auto` in `config` by what it stands for.

    The options that the user has `given` must all apply. A `saved` run keeps its spaces.
    """
    import_plugins(config)
    check_options(Loop, "", {"seed": config["seed"], "steps": config["steps"]})
    _refuse_without_source(config, given)
    torch.manual_seed(config["seed"])
    check_options(make_env, "env", config["env"] | {"id": config["env"]["id"] or ""})
    make = partial(make_env, **config["env"]) if config["env"]["id"] else None
    episodes = read_data(config) if config["data"] else None
    observations, actions, time_limit = _task(config, make, episodes, saved)
    reward, critic = user_function(config, "reward"), user_function(config, "critic")
    stays_bytes = has_picture(observations.space) and reward is None
    data = episodes.transitions(observations, actions) if episodes and not stays_bytes else None
    has_rewards = not episodes or episodes.has_rewards or reward is not None
    if not has_rewards:
        make = None
        _learn_dynamics_alone(config, given, stays_bytes)
    elif episodes and data and not episodes.has_rewards:
        data = data._replace(rewards=pay(reward, *data[:2], data.next_states).detach())
    _resolve_auto(config, observations, actions, data)
    resolve_rounds(config, len(episodes or ()))
    history = config["env"]["history"]
    remembering = {"actions": actions, "history": history} if history > 1 else {}
    encoder = construct("encoder", config["encoder"] | remembering, observations)
    states, window = encoder.states, encoder.window
    shifts = history > 1 and not encoder.latent
    predicted = (window.new, window.known_with_action) if shifts else (states, actions)

    features = _features(config["features"], states)
    inputs = _features({"name": config["model"].get("inputs")}, predicted[0])
    linear = {"inputs": inputs} if inputs else {}
    model = construct("model", config["model"] | linear, *predicted)
    _refuse_unused_by(model, config["model"], given)
    model = Shifted(model, observations, actions, history) if shifts else model
    heads = check_options(World, "heads", config["heads"])
    known: Any = {"encoder": encoder, "has_rewards": has_rewards}
    if episodes:
        known["columns"] = episodes.state_names, episodes.action_names
    world = World(model, reward, time_limit, **known, **heads)
    planner = build_planner(config["planner"], states, actions, features)

    if critic is not None and states is not observations:
        raise VamlError("A critic reads observations, so it needs encoder=none and env.history=1.")
    features = None if takes_features(config["planner"]) else features
    if critic is not None and features is not None:
        raise VamlError("features= and critic= would both drive the loss. Give only one.")
    terms = {name: _term(name, term, features, critic) for name, term in config["loss"].items()}
    if all(term.loss is likelihood for term in terms.values()):
        refuse_unused(given, ["critic", *["features"] * (features is not None)], "to loss=mle")
    loop_options = check_options(Loop, "loop", config["loop"])
    agent = Agent(world, planner)
    if config["start"] and not saved:
        take_over(agent, config["start"])
    loop_options = loop_options | {"action_masks": episodes.masks(actions) if episodes else None}
    logged = data or episodes
    return Loop(agent, terms, make, config["steps"], logged, config["seed"], **loop_options)


def _refuse_without_source(config: Config, given: Collection[str]) -> None:
    if not config["data"]:
        refuse_unused(given, READING, "without data=")
    if not config["env"]["id"]:
        refuse_unused({*given} - {"env.time_limit", "env.history"}, ["env"], "without env.id=")
    online = ["loop.round_steps", "loop.ratio", *["evaluation"] * (not config["env"]["id"])]
    if config["steps"]:
        refuse_unused(given, ["loop.rounds"], "to a run with steps")
    elif idle := among(given, online):
        print(f"An offline run has no use for {', '.join(idle)}.")  # Presets share these.


def _refuse_unused_by(model: Model, options: Config, given: Collection[str]) -> None:
    """`model=exponential` has the options of several families, and picks one by the space."""
    if isinstance(model, FiniteExponential):
        usual = parameters_of("model", "exponential")
        changed = [name for name in ("basis", "bins") if options.get(name) != usual[name].default]
        refuse_unused(given, [f"model.{name}" for name in changed], "to finite states")
    if isinstance(getattr(model, "natural", None), LinearParameters):
        names = [f"model.{name}" for name in ("width", "depth", "sparsity", "bfloat16")]
        refuse_unused(given, names, "to a table or a linear model, which has no network")


def _task(
    config: Config, make: Any, episodes: Episodes | None, saved: Path | None
) -> tuple[Codec, Codec, int | None]:
    """Codecs and time limit, from the environment or else from the data."""
    spaces: Any
    if make:
        with make() as env:
            spaces, time_limit = (env.observation_space, env.action_space), time_limit_of(env)
            if env.has_wrapper_attr("left_out"):
                print(f"Text is left out of observations: {env.get_wrapper_attr('left_out')}.")
            if saved and config["steps"]:
                check_spaces(env, *saved_codecs(saved), exactly=True)
    else:
        assert episodes is not None
        spaces = [codec.space for codec in saved_codecs(saved)] if saved else episodes.spaces()
        time_limit = config["env"]["time_limit"] or episodes.time_limit
        if spaces[1] is None:
            raise VamlError(f"{config['data']} has no actions. A model needs an 'action' column.")
    return observation_codec(spaces[0]), action_codec(spaces[1]), time_limit


def _learn_dynamics_alone(config: Config, given: Collection[str], pictures: bool) -> None:
    """Without rewards nothing has a value, so there is no planner, and likelihood is the loss."""
    if config["steps"] or (among(given, ["planner"]) and config["planner"]["name"] != "random"):
        raise VamlError(
            "Data without rewards cannot train a planner. Give reward=module:function, or leave "
            "steps and planner out."
        )
    config["planner"] = {"name": "random"}
    has_value = config["critic"] or config["features"]["name"] != "planner"
    if list(config["loss"]) == ["vaml"] and not (has_value or among(given, ["loss"])):
        config["loss"] = {"mle": {"name": "likelihood", "weight": 1.0}}
    # A latent state keeps what rewards depend on, unless it reconstructs pictures.
    if config["encoder"]["name"] == "auto" and not pictures:
        config["encoder"]["name"] = "none"


def _resolve_auto(
    config: Config, observations: Codec, actions: Codec, data: Transitions | None
) -> None:
    if config["encoder"]["name"] == "auto":
        reads_observations = config["reward"] or config["critic"]
        config["encoder"]["name"] = (
            "none" if reads_observations else suitable_encoder(observations, data)
        )
    if config["env"]["history"] > 1:  # A window of finite observations is not finite.
        observations = Window(observations, actions, config["env"]["history"]).codec
    finite = observations.finite and config["encoder"]["name"] == "none"
    if config["model"]["name"] == "auto":
        config["model"]["name"] = "exponential" if finite else "gaussian"
        needs_exact = any(term.get("draws") for term in config["loss"].values())
        if finite and suits_counts(observations, actions) and not needs_exact:
            config["model"]["name"] = "counts"
    resolve_planner(config, observations, actions)


def _features(options: Config, states: Codec) -> FeatureMap | None:
    if options["name"] in (None, "planner"):
        return None
    if options["name"] == "learned":
        from vaml.maxent import load_returns

        return load_returns(str(options["run"])).aggregation(states)
    return construct("features", options, states)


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

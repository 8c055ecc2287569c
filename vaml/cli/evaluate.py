"""`vaml evaluate`."""

import os
import reprlib
import sys
from collections.abc import Callable
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch

from vaml import plots, storage
from vaml.agent import Agent, load_agent
from vaml.cli.options import Config, among, given_options, refuse_unused
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import CONFIG, READING, check_results, read_config, read_data, saved_codecs
from vaml.cli.tasks import env_of_run
from vaml.data import Episodes
from vaml.diagnostics import diagnose
from vaml.envs import run_episodes
from vaml.envs.video import Filmed, check_video
from vaml.errors import VamlError
from vaml.intervals import Estimate, estimate
from vaml.models import load_world
from vaml.spaces import Codec

_PLAYING = ("env", "episodes", "seed", "envs", "vectorize", "policy", "cvar", "video")


def run(config: Config) -> None:
    given, folder = given_options("evaluate", config), Path(config["run"])
    table, figure = (Path(config["out"], f"evaluation.{kind}") for kind in ("json", "png"))
    check_results(table, b'"rollout_errors": [', figure)
    if config["data"]:
        refuse_unused(given, _PLAYING, "to data=")
    else:
        refuse_unused(given, READING, "without data=")
    import_plugins(config)
    torch.set_num_threads(config["threads"])
    torch.manual_seed(config["seed"])
    reward = user_function(config, "reward")
    if config["data"] and "planner" not in storage.module_names(folder):
        world, value = load_world(folder, config["device"], reward=reward), None
    else:
        agent = load_agent(folder, config["device"], reward=reward)
        world, value = agent.world, agent.planner.value
    results: Config = {}
    if config["data"]:
        episodes = read_data(config | _stored_reading(folder, config, given))
        held_out = episodes.transitions(*saved_codecs(folder), slice(world.window.most_rows))
    else:
        episodes, results = _play(agent, config, given)
        rows = slice(world.window.most_rows)
        held_out = episodes.transitions(world.observations, world.actions, rows)
    diagnosis = diagnose(world, held_out, value, episodes.has_rewards)
    scores = diagnosis.scalars | {"horizon": int(world.horizon)}
    for name, score in scores.items():
        print(f"{name:<16}{score:.5g}")

    details = {"fit": diagnosis.fit, "rollout_errors": diagnosis.rollout_errors}
    storage.write_json(table, scores | results | details)
    plots.save_figure(plots.diagnosis_figure(diagnosis), figure)
    print(f"Saved {table} and {figure}")


def _play(agent: Agent, config: Config, given: set[str]) -> tuple[Episodes, Config]:
    """The agent's episodes, and what they and those of the user's policy returned."""
    level = config["cvar"] if "cvar" in given else getattr(agent.planner, "cvar", None) or 0.1
    if type(level) not in (int, float) or not 0 < level <= 1:
        raise VamlError(f"cvar is a share of the episodes, such as 0.1, not {level!r}.")
    if config["envs"] == 1:
        refuse_unused(given, ["vectorize"], "to envs=1")
    if config["video"] and sys.platform == "linux" and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "osmesa")  # Read on import, which comes next.
        os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    make = env_of_run(Path(config["run"]), config["env"], given)
    players: dict[str, Any] = {"agent": agent}
    if config["policy"] is not None:
        players["policy"] = user_function(config, "policy")
    if config["video"] is not None:
        _film(make, players, config)
    options = {name: config[name] for name in ("episodes", "seed", "envs", "vectorize")}
    # The user's policy goes first, since it is the likelier to fail.
    played = {
        name: run_episodes(make if player is agent else partial(_checking, make), player, **options)
        for name, player in reversed(players.items())
    }
    return played["agent"], _compare({name: played[name].returns() for name in players}, level)


def _checking(make: Callable[[], gymnasium.Env]) -> gymnasium.Env:
    """The environment, refusing what the user's policy gives if that is no action at all."""
    env = make()
    actions = Codec(env.action_space)

    def checked(action: Any) -> Any:
        try:
            actions.encode(actions.stack([action]))
        except (TypeError, ValueError) as error:
            remedy = f"Have it return an element of {actions.space}."
            raise VamlError(f"The policy gave {reprlib.repr(action)}. {remedy}") from error
        return action

    return gymnasium.wrappers.TransformAction(env, checked, None)


def _compare(returns: dict[str, np.ndarray], level: float) -> Config:
    """Print the mean and the CVaR of each player and of their difference, and give them as JSON."""
    levels, count = {"return": 1.0, "cvar": level}, len(returns["agent"])
    columns = {
        player: {name: estimate(own, share) for name, share in levels.items()}
        for player, own in returns.items()
    }
    if "policy" in returns:
        columns["difference"] = {
            name: estimate(returns["agent"], share, baseline=returns["policy"])
            for name, share in levels.items()
        }
    print(
        f"Episodes: {count}. Intervals are 95%, and cvar is the mean of the worst {100 * level:g}%."
    )
    rows = {name: [column[name] for column in columns.values()] for name in levels}
    for name, cells in ({"": list(columns)} | rows if "policy" in returns else rows).items():
        print(f"{name:<16}{''.join(f'{cell!s:<22}' for cell in cells)}".rstrip())
    for name, difference in columns.get("difference", {}).items():
        print(f"In {name}, {_verdict(difference)}.")

    results: Config = {player: {} for player in columns}
    for player, column in columns.items():
        for name, (value, margin) in column.items():
            results[player] |= {name: value, f"{name}_interval": margin}
    for player, own in returns.items():
        results[player]["returns"] = own.tolist()
    return {"episodes": count, "cvar_level": level} | results.pop("agent") | results


def _verdict(difference: Estimate) -> str:
    if difference.interval is None or abs(difference.value) <= difference.interval:
        return "these episodes do not tell the agent and the policy apart"
    return f"the agent is {'better' if difference.value > 0 else 'worse'} than the policy"


def _film(make: Any, players: dict[str, Any], config: Config) -> None:
    """Record each player's first episodes, from the seeds that the scores begin with."""
    count, folder = config["video"], Path(config["out"], "videos")
    if not isinstance(count, int) or not 0 <= count <= config["episodes"]:
        raise VamlError(
            f"video is true or a number up to episodes={config['episodes']}, not {count!r}."
        )
    films = {name: [folder / f"{name}-{n}.mp4" for n in range(count)] for name in players if count}
    for path in chain(*films.values()):
        check_video(path)
    options = make.keywords
    for name, paths in films.items():
        try:
            env = make(kwargs=options["kwargs"] | {"render_mode": "rgb_array"})
        except VamlError as error:
            raise VamlError(f"A video needs render_mode='rgb_array'. {error}") from error
        filmed = partial(Filmed, env, paths, options.get("repeat", 1))
        run_episodes(filmed, players[name], len(paths), config["seed"])
        print(f"Saved {paths[0]}" + f" to {paths[-1].name}" * (count > 1))


def _stored_reading(folder: Path, config: Config, given: set[str]) -> Config:
    """The run's own file is read as the run read it, unless the user says otherwise."""
    stored = read_config(folder) if (folder / CONFIG).exists() else {}
    if Path(str(stored.get("data"))).resolve() != Path(config["data"]).resolve():
        return {}
    return {name: stored.get(name) for name in READING if not among(given, [name])}

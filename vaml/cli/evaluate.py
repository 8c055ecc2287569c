"""`vaml evaluate`."""

from functools import partial
from pathlib import Path

import torch

from vaml import plots
from vaml.agent import load_agent
from vaml.cli.options import Config, check_options
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import read_data, stored_env
from vaml.diagnostics import diagnose
from vaml.envs import make_env, run_episodes
from vaml.errors import VamlError
from vaml.storage import write_json


def run(config: Config) -> None:
    import_plugins(config)
    torch.set_num_threads(config["threads"])
    folder = Path(str(config["run"]))
    agent = load_agent(folder, config["device"], reward=user_function(config, "reward"))
    world = agent.world
    if config["data"]:
        episodes, scores = read_data(config), {}
    else:
        changes = {key: value for key, value in config["env"].items() if key != "id"}
        env_options = stored_env(folder, config["env"]["id"]) | changes
        make = partial(make_env, **check_options(make_env, "env", env_options))
        with make() as env:
            if env.observation_space.shape != world.observations.space.shape:
                raise VamlError(
                    f"The agent sees {world.observations.space}, not {env.observation_space}."
                )
        options = {key: config[key] for key in ("episodes", "seed")}
        episodes = run_episodes(make, agent, **check_options(run_episodes, "", options))
        returns = episodes.returns()
        scores = {"return": returns.mean(), "return_interval": float(plots.interval(returns))}
    held_out = episodes.transitions(world.observations, world.actions)
    diagnosis = diagnose(world, held_out, agent.planner.value)
    scores |= diagnosis.scalars | {"horizon": int(world.horizon)}
    for name, score in scores.items():
        print(f"{name:<16}{score:.5g}")

    out = Path(str(config["out"]))
    details = {"fit": diagnosis.fit, "rollout_errors": diagnosis.rollout_errors}
    write_json(out / "evaluation.json", scores | details)
    plots.save_figure(plots.diagnosis_figure(diagnosis), out / "evaluation.png")
    print(f"Saved {out / 'evaluation.json'} and {out / 'evaluation.png'}")

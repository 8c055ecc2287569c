"""`vaml evaluate`."""

from pathlib import Path

import torch

from vaml import plots, storage
from vaml.agent import load_agent
from vaml.cli.options import Config, among, given_options, refuse_unused
from vaml.cli.plugins import import_plugins, user_function
from vaml.cli.runs import CONFIG, READING, check_results, read_config, read_data, saved_codecs
from vaml.cli.tasks import env_of_run
from vaml.diagnostics import diagnose
from vaml.envs import run_episodes
from vaml.models import load_world


def run(config: Config) -> None:
    given, folder = given_options("evaluate", config), Path(config["run"])
    table, figure = (Path(config["out"], f"evaluation.{kind}") for kind in ("json", "png"))
    check_results(table, b'"rollout_errors": [', figure)
    if config["data"]:
        refuse_unused(given, ["env", "episodes", "seed"], "to data=")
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
    if config["data"]:
        episodes, scores = read_data(config | _stored_reading(folder, config, given)), {}
        held_out = episodes.transitions(*saved_codecs(folder))
    else:
        make = env_of_run(folder, config["env"], given)
        episodes = run_episodes(make, agent, config["episodes"], config["seed"])
        returns = episodes.returns()
        scores = {"return": returns.mean(), "return_interval": float(plots.interval(returns))}
        held_out = episodes.transitions(world.observations, world.actions)
    diagnosis = diagnose(world, held_out, value, episodes.has_rewards)
    scores |= diagnosis.scalars | {"horizon": int(world.horizon)}
    for name, score in scores.items():
        print(f"{name:<16}{score:.5g}")

    details = {"fit": diagnosis.fit, "rollout_errors": diagnosis.rollout_errors}
    storage.write_json(table, scores | details)
    plots.save_figure(plots.diagnosis_figure(diagnosis), figure)
    print(f"Saved {table} and {figure}")


def _stored_reading(folder: Path, config: Config, given: set[str]) -> Config:
    """The run's own file is read as the run read it, unless the user says otherwise."""
    stored = read_config(folder) if (folder / CONFIG).exists() else {}
    if Path(str(stored.get("data"))).resolve() != Path(config["data"]).resolve():
        return {}
    return {name: stored.get(name) for name in READING if not among(given, [name])}

"""`vaml train`."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from vaml.cli.loggers import build_logger, names_of, stored_loggers
from vaml.cli.options import Config, among, check_options, flatten, given_options, refuse_unused
from vaml.cli.resume import MAY_CHANGE, online_config, resumed_config
from vaml.cli.runs import CONFIG, claimed
from vaml.errors import VamlError
from vaml.folders import RUN_FILES, held


def run(config: Config) -> None:
    given = given_options("train", config)
    out, resume = Path(config.pop("out")), config.pop("resume")
    loggers, chose_loggers = config["logger"], set(among(given, ["logger"]))
    config["logger"], given = names_of(loggers), given - chose_loggers
    if (resume if "resume" in given else _may_be_requeued()) and (out / CONFIG).exists():
        config = resumed_config(out, config, given)
        loggers = loggers if chose_loggers else stored_loggers(out, config["logger"])
        config["logger"] = names_of(loggers)
        with held(out) if _is_first_rank(config) else nullcontext():
            return _train(config, out, loggers, set(), resume=True)
    config = online_config(config, given) if config["start"] else config
    describes_a_run = config["data"] or given - {"out", "resume", *among(given, MAY_CHANGE)}
    if resume and not (describes_a_run or _is_sweep()):
        raise VamlError(f"{out} holds no run to resume. Check out=, or leave resume out.")
    config["env"]["id"] = config["env"]["id"] or (None if config["data"] else "Pendulum-v1")
    if config["steps"] is None:
        config["steps"] = 0 if config["data"] else 2000
    with claimed(out, config, RUN_FILES, resumes=True) if _is_first_rank(config) else nullcontext():
        _train(config, out, loggers, given, resume=False)


def _train(config: Config, out: Path, loggers: Config, given: set[str], resume: bool) -> None:
    refuse_unused(given, ["trainer.logger"], "here, as logger= chooses them")
    if not config["env"]["id"]:
        refuse_unused(given, ["envs", "vectorize"], "without env.id=")
    _check_processes(config)
    # Imported once the folder is claimed, so that a run killed while starting can resume.
    import torch

    from vaml.cli.build import build_loop
    from vaml.intervals import Estimate
    from vaml.storage import write_atomically
    from vaml.training import train

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    torch.set_num_threads(config["threads"])
    torch.set_flush_denormal(True)  # Adam's averages of zero gradients would crawl otherwise.
    built = [build_logger(*logger, out) for logger in loggers.items()]
    options = _evaluation(**check_options(_evaluation, "evaluation", config["evaluation"]))
    options |= {"envs": config["envs"], "vectorize": config["vectorize"], "loggers": built}
    refuse_unused(flatten(config), [f"trainer.{name}" for name in options], "to Lightning")
    options |= check_options(train, "trainer", config["trainer"])
    loop = build_loop(config, given, out if (out / "config.json").exists() else None)

    def store_config() -> None:
        with write_atomically(out / CONFIG) as file:
            file.write(yaml.safe_dump(config, sort_keys=False).encode())
        for logger in built:  # Some would read a path's ${…} as a reference.
            logger.log_hyperparams({k: x for k, x in flatten(config).items() if "${" not in str(x)})

    if metrics := train(loop, out, resume, on_start=store_config, **options):
        scores = {key: round(x, 3) for key, x in metrics["held_out"].items()}
        if "env_steps" in metrics:
            scores = {"env_steps": metrics["env_steps"]}
        if "return" in metrics:
            scores = {
                "return": Estimate(metrics["return"], metrics.get("return_interval"))
            } | scores
        shown = ", ".join(f"{key} {score}" for key, score in scores.items())
        rest = "" if metrics["finished"] else ". Time ran out; continue with resume=true"
        print(f"{'+'.join(config['loss'])}: {shown}. Saved in {out}{rest}")
        if description := loop.agent.planner.describe():
            print(description)


def _evaluation(episodes: int | None, curve_episodes: int, envs: int | None) -> Config:
    """The options of `train` that belong to this group."""
    return {"episodes": episodes, "curve_episodes": curve_episodes, "evaluation_envs": envs}


def _check_processes(config: Config) -> None:
    if _is_alone(config):
        return
    if config["steps"] or config["planner"]["name"] == "sac":
        raise VamlError(
            "Collecting from an environment, and SAC, run in one process. Use trainer.devices=1 "
            "and spread seeds with `-m hydra/launcher=joblib`, or train offline with data=."
        )
    if _is_sweep():
        raise VamlError(
            "Under -m, each further rank would start the whole sweep again. Use "
            "trainer.devices=1 with hydra/launcher=joblib, or one command for each job."
        )
    if (strategy := config["trainer"]["strategy"]) not in ("auto", "ddp"):
        raise VamlError(f"trainer.strategy={strategy} is not supported. Use ddp.")


def _is_alone(config: Config) -> bool:
    devices, nodes = config["trainer"]["devices"], config["trainer"]["num_nodes"]
    return (len(devices) if isinstance(devices, list) else devices) == nodes == 1


def _is_first_rank(config: Config) -> bool:
    names = ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    return _is_alone(config) or all(os.environ.get(name, "0") == "0" for name in names)


def _is_sweep() -> bool:
    return HydraConfig.get().mode is RunMode.MULTIRUN


def _may_be_requeued() -> bool:
    """Slurm counts a job's restarts, and submitit may run any of its jobs again."""
    return os.environ.get("SLURM_RESTART_COUNT", "0") != "0" or "SUBMITIT_EXECUTOR" in os.environ

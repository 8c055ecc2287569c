"""`vaml train`."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from vaml.cli.runs import CONFIG, Config, claimed, flatten, read_config, stored_env
from vaml.errors import VamlError, check_positive

# What `resume=true` takes from the command line. The rest must stay as the run began.
_MAY_CHANGE = ("steps", "loop.rounds", "data", "threads", "trainer.", "evaluation.")
_NAMES_CODE = ("plugins", "reward", "critic")


def run(config: Config) -> None:
    out, resume = Path(str(config.pop("out"))), config.pop("resume")
    if resume and (out / CONFIG).exists():
        config, is_new = _resumed(read_config(out), config, out), False
    elif resume and not (config["env"]["id"] or config["data"]):
        raise VamlError(f"{out} holds no run to resume. Check out=, or leave resume out.")
    else:
        config["env"]["id"] = config["env"]["id"] or (None if config["data"] else "Pendulum-v1")
        if config["steps"] is None:
            config["steps"] = 0 if config["data"] else 2000
        is_new = True
    _check_processes(config)
    with claimed(out, config) if is_new and _is_first_rank() else nullcontext():
        _train(config, out, resume)


def _train(config: Config, out: Path, resume: bool) -> None:
    # Imported once the folder is claimed, so that a run killed while starting can resume.
    import torch

    from vaml.cli.build import build_loop
    from vaml.cli.code import check_options
    from vaml.storage import write_atomically
    from vaml.training import train

    logging.getLogger("lightning.pytorch").setLevel(logging.WARNING)
    logging.getLogger("lightning.fabric").setLevel(logging.WARNING)
    check_positive(threads=config["threads"], episodes=config["evaluation"]["episodes"])
    torch.set_num_threads(config["threads"])
    torch.set_flush_denormal(True)  # Adam's averages of zero gradients would crawl otherwise.
    options = check_options(train, "evaluation", config["evaluation"]) | config["trainer"]
    loop = build_loop(config)

    def store_config() -> None:
        with write_atomically(out / CONFIG) as file:
            file.write(yaml.safe_dump(config, sort_keys=False).encode())

    if metrics := train(loop, out, resume, on_start=store_config, **options):
        scores = {key: metrics[key] for key in ("return", "env_steps") if key in metrics}
        shown = ", ".join(
            f"{key} {round(x, 3)}" for key, x in (scores or metrics["held_out"]).items()
        )
        print(f"{'+'.join(config['loss'])}: {shown}. Saved in {out}")


def _resumed(stored: Config, current: Config, out: Path) -> Config:
    """The stored config, with what the command line may change or must repeat."""
    if not stored.keys() >= {"env", "model", "loss", "planner", "loop"}:
        raise VamlError(f"{out / CONFIG} is not the config of a training run. Check out=.")
    stored = current | stored
    given = [word.lstrip("+~").split("=")[0] for word in HydraConfig.get().overrides.task]
    before = flatten(stored)
    for key, value in flatten(current).items():
        if not any(f"{key}.".startswith(f"{name}.") for name in given):
            continue
        if key.startswith(_MAY_CHANGE):
            group, _, name = key.rpartition(".")
            (stored[group] if group else stored)[name] = value
        elif before.get(key) != value and value not in ("auto", None) and key not in _NAMES_CODE:
            raise VamlError(
                f"{out} began with {key}={before.get(key)}, so it cannot resume with {value}. "
                "Leave the option out, or start a new run."
            )
    if bool(stored["steps"]) != bool(before["steps"]):
        raise VamlError(
            f"{out} cannot switch between offline and online. Start a new run from its data."
        )
    for key in _NAMES_CODE:
        if bool(stored[key]) != bool(current[key]):
            raise VamlError(
                f"{out} began with {key}={stored[key]}, and a stored run may not import code. "
                "If you trust it, give that option again."
            )
        stored[key] = current[key]
    if stored["env"]["id"]:
        stored["env"] = stored_env(out, current["env"]["id"])
    return stored


def _check_processes(config: Config) -> None:
    trainer = config["trainer"]
    devices = trainer["devices"]
    if (len(devices) if isinstance(devices, list) else devices) == trainer["num_nodes"] == 1:
        return
    if config["steps"] or config["planner"]["name"] == "sac":
        raise VamlError(
            "Collecting from an environment, and SAC, run in one process. Use trainer.devices=1 "
            "and spread seeds with `-m hydra/launcher=joblib`, or train offline with data=."
        )
    if HydraConfig.get().mode is RunMode.MULTIRUN:
        raise VamlError(
            "Under -m, each further rank would start the whole sweep again. Use "
            "trainer.devices=1 with hydra/launcher=joblib, or one command for each job."
        )
    if trainer["strategy"] not in ("auto", "ddp"):
        raise VamlError(f"trainer.strategy={trainer['strategy']} is not supported. Use ddp.")


def _is_first_rank() -> bool:
    ranks = (
        os.environ.get(name, "0") for name in ("RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID")
    )
    return all(rank == "0" for rank in ranks)

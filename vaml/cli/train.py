"""`vaml train`."""

import logging
import os
from contextlib import nullcontext
from pathlib import Path

import yaml
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode

from vaml.cli.options import Config, check_options
from vaml.cli.resume import resumed_config
from vaml.cli.runs import CONFIG, claimed, read_config
from vaml.errors import VamlError, check_positive


def run(config: Config) -> None:
    out, resume = Path(str(config.pop("out"))), config.pop("resume")
    if resume and (out / CONFIG).exists():
        config, is_new = resumed_config(read_config(out), config, out), False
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

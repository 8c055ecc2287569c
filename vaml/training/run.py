"""One `Trainer.fit` of a loop, into one folder."""

import json
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.plugins.environments import SLURMEnvironment

from vaml.errors import VamlError
from vaml.training.callbacks import PatientInterrupt, Progress, Recorder
from vaml.training.checkpoint import CHECKPOINT, restore
from vaml.training.journal import DATA, Journal
from vaml.training.loop import Loop


def train(
    loop: Loop,
    out: str | Path,
    resume: bool = False,
    episodes: int = 100,
    curve_episodes: int = 10,
    progress: bool = True,
    accelerator: str = "cpu",
    devices: int | list[int] | str = 1,
    strategy: str = "auto",
    on_start: Callable[[], None] | None = None,
    **trainer_options: Any,
) -> dict[str, Any]:
    """Run the loop to its end, and return what `metrics.json` holds.

    The agent plays up to `curve_episodes` after each round, and `episodes` after the last.
    `on_start` is called once the checkpoint and the trainer's options have been accepted.
    """
    out = Path(out)
    journal = Journal(out)
    if not resume and any((out / name).exists() for name in (CHECKPOINT, DATA)):
        raise VamlError(f"{out} already holds a run. Resume it, or choose another folder.")
    has_trained = (out / "metrics.json").exists() and _metrics(out).get("rounds", 0) > 1
    if has_trained and not (out / CHECKPOINT).exists():
        raise VamlError(f"{out} holds a run, but no {CHECKPOINT}. Restore it, or use a new folder.")
    if resume:
        restore(loop, journal)
    if not loop.finished:
        uses_ddp = strategy == "ddp" or (strategy == "auto" and devices != 1)
        recorder = Recorder(journal, episodes, curve_episodes)
        with warnings.catch_warnings():
            # The loop draws its own batches, and logs once a round.
            warnings.filterwarnings("ignore", ".*(LeafSpec|logging interval|in eval mode).*")
            trainer = _trainer(
                accelerator=accelerator,
                max_epochs=-1,
                default_root_dir=out,
                # Lightning's own requeueing would bypass our checkpoint.
                plugins=SLURMEnvironment(auto_requeue=False) if SLURMEnvironment.detect() else None,
                # Some losses leave some weights without a gradient.
                strategy="ddp_find_unused_parameters_true" if uses_ddp else strategy,
                logger=recorder.logger,
                callbacks=[recorder, PatientInterrupt(), *[Progress()] * progress],
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                devices=devices,
                **trainer_options,
            )
            loop.check(trainer)
            if on_start and trainer.is_global_zero:
                on_start()
            trainer.fit(loop)
        trainer.strategy.barrier()
        if not trainer.is_global_zero:
            return {}
    return _metrics(out)


def _metrics(out: Path) -> dict[str, Any]:
    return json.loads((out / "metrics.json").read_bytes())


def _trainer(**options: Any) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise VamlError(f"Lightning refuses the trainer's options: {error}") from error

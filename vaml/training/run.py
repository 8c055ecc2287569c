"""One `Trainer.fit` of a loop, into one folder."""

import json
import warnings
from pathlib import Path
from typing import Any

from lightning import Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException

from vaml.errors import VamlError
from vaml.training.callbacks import Progress, Recorder
from vaml.training.checkpoint import CHECKPOINT, load_checkpoint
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
    **trainer_options: Any,
) -> dict[str, Any]:
    """Run the loop to its end, and return what `metrics.json` holds.

    The agent plays `curve_episodes` after each round, and `episodes` after the last.
    """
    out = Path(out)
    if (out / CHECKPOINT).exists():
        if not resume:
            raise VamlError(f"{out} already holds a run. Resume it, or choose another folder.")
        load_checkpoint(loop, out)
    if not loop.finished:
        recorder = Recorder(out, episodes, curve_episodes)
        with warnings.catch_warnings():
            # The loop draws its own batches, and logs once a round.
            warnings.filterwarnings("ignore", ".*(LeafSpec|logging interval|in eval mode).*")
            trainer = _trainer(
                accelerator=accelerator,
                max_epochs=-1,
                logger=recorder.logger,
                callbacks=[recorder, Progress()] if progress else [recorder],
                enable_checkpointing=False,
                enable_progress_bar=False,
                enable_model_summary=False,
                devices=devices,
                **trainer_options,
            )
            trainer.fit(loop)
        trainer.strategy.barrier()
        if not trainer.is_global_zero:
            return {}
    return json.loads((out / "metrics.json").read_bytes())


def _trainer(**options: Any) -> Trainer:
    try:
        return Trainer(**options)
    except (MisconfigurationException, TypeError, ValueError) as error:
        raise VamlError(f"Lightning refuses the trainer's options: {error}") from error

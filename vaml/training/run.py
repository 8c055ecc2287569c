"""One `Trainer.fit` of a loop, into one folder."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch.callbacks import Timer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import LightningEnvironment, SLURMEnvironment

from vaml.envs.vector import check_instances
from vaml.errors import VamlError
from vaml.folders import RUN_FILES, check_free, held
from vaml.training.callbacks import METRICS, Evaluation, Progress, Recorder, read_metrics
from vaml.training.checkpoint import CHECKPOINT, restore
from vaml.training.collector import VectorCollector
from vaml.training.journal import Journal
from vaml.training.loop import Loop
from vaml.training.signals import PatientSignals

# The others would cut rounds short, or belong to the automatic optimisation that the loop forgoes.
_TRAINER_OPTIONS = ("num_nodes", "precision", "deterministic", "benchmark", "detect_anomaly")


def train(
    loop: Loop,
    out: str | Path,
    resume: bool = False,
    episodes: int | None = None,
    curve_episodes: int = 10,
    progress: bool = True,
    accelerator: str = "cpu",
    devices: int | list[int] | str = 1,
    strategy: str = "auto",
    max_time: Any = None,
    on_start: Callable[[], None] | None = None,
    loggers: Sequence[Logger] | None = None,
    envs: int = 1,
    evaluation_envs: int | None = None,
    vectorize: str = "sync",
    **trainer_options: Any,
) -> dict[str, Any]:
    """Run the loop to its end, and return what `metrics.json` holds.

    `episodes` and `curve_episodes` are those of `Evaluation`. Collection uses `envs` environments
    at once, and so does evaluation, unless it has its own number. No round starts after `max_time`,
    given as Lightning takes it. `on_start` is called once the checkpoint and the trainer's options
    have been accepted. Without `loggers`, TensorBoard's writes into `out`.
    """
    check_instances(envs, vectorize)
    evaluation_envs = envs if evaluation_envs is None else evaluation_envs
    if vectorize != "sync" and envs == evaluation_envs == 1:
        raise VamlError("vectorize is for several environments. Add envs=4, say, or leave it out.")
    evaluation = Evaluation(episodes, curve_episodes, evaluation_envs, vectorize)
    if envs > 1 and loop.make_env:
        loop.collector = VectorCollector(loop.make_env, loop.steps, envs, vectorize)
    out = Path(out)
    if loggers is None:
        loggers = [TensorBoardLogger(out, name="", version="", default_hp_metric=False)]
    recorder = Recorder(Journal(out), evaluation, loggers)
    with warnings.catch_warnings():
        # The loop draws its own batches, and logs once a round.
        warnings.filterwarnings("ignore", ".*(LeafSpec|logging interval|in eval mode).*")
        trainer = _trainer(
            recorder, progress, accelerator, devices, strategy, max_time, trainer_options
        )
        loop.check(trainer)
        with held(out) if trainer.is_global_zero else nullcontext():
            if resume:
                _resume(loop, recorder.journal)
            elif trainer.is_global_zero:
                check_free(out, RUN_FILES)
            if not loop.finished:
                if on_start and trainer.is_global_zero:
                    on_start()
                _fit(trainer, loop)
            elif trainer.is_global_zero:
                recorder.complete(loop)
            return read_metrics(out) if trainer.is_global_zero else {}


def _resume(loop: Loop, journal: Journal) -> None:
    out = journal.folder
    has_trained = (out / METRICS).exists() and read_metrics(out)["rounds"] > 1
    if has_trained and not (out / CHECKPOINT).exists():
        raise VamlError(f"{out} holds a run, but no {CHECKPOINT}. Restore it, or use a new folder.")
    restore(loop, journal)


def _fit(trainer: Trainer, loop: Loop) -> None:
    try:
        trainer.fit(loop)
    except SystemExit as stop:
        if isinstance(stop.__context__, KeyboardInterrupt):  # Lightning makes that status 1.
            raise stop.__context__ from None
        raise
    trainer.strategy.barrier()


def _trainer(
    recorder: Recorder,
    progress: bool,
    accelerator: str,
    devices: int | list[int] | str,
    strategy: str,
    max_time: Any,
    options: dict[str, Any],
) -> Trainer:
    if unusable := [name for name in options if name not in _TRAINER_OPTIONS]:
        raise VamlError(
            f"The loop cannot apply trainer.{unusable[0]}. Set its length with steps, loop.rounds "
            f"or trainer.max_time. It also takes: {', '.join(_TRAINER_OPTIONS)}."
        )
    count = len(devices) if isinstance(devices, list) else devices
    alone = count == options.get("num_nodes", 1) == 1
    cluster: Any = None
    if alone:  # Whatever ranks a cluster has put in the environment.
        cluster = LightningEnvironment()
        cluster.set_global_rank(0)
    elif SLURMEnvironment.detect():  # Lightning's own requeueing would bypass our checkpoint.
        cluster = SLURMEnvironment(auto_requeue=False)
    if strategy == "ddp" or (strategy == "auto" and not alone):
        strategy = "ddp_find_unused_parameters_true"  # Some losses give some weights no gradient.
    try:
        callbacks: list[Callback] = [recorder, PatientSignals(), *[Progress(recorder)] * progress]
        if max_time is not None:
            callbacks.append(Timer(max_time, interval="epoch"))
        return Trainer(
            accelerator=accelerator,
            devices=devices,
            strategy=strategy,
            plugins=cluster,
            min_epochs=1,
            max_epochs=-1,
            default_root_dir=recorder.out,
            logger=recorder.loggers or False,
            callbacks=callbacks,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            **options,
        )
    except (MisconfigurationException, AttributeError, TypeError, ValueError) as error:
        raise VamlError(f"Lightning refuses the trainer's options: {error}") from error

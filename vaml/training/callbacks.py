"""What happens around the rounds: evaluation, logs, saving and the progress bar."""

import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from lightning import Callback, Trainer
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from tqdm.auto import tqdm

from vaml import plots, storage
from vaml.agent import Agent
from vaml.data import Episodes
from vaml.diagnostics import Diagnosis, diagnose
from vaml.envs.play import episodes_of, play_and_score
from vaml.envs.vector import check_instances
from vaml.errors import VamlError, check_positive
from vaml.intervals import Estimate, estimate
from vaml.training.checkpoint import save_checkpoint
from vaml.training.collector import SAVE_SECONDS
from vaml.training.journal import Journal
from vaml.training.loop import Loop
from vaml.training.saliency import SALIENCY, saliency_figure

METRICS = "metrics.json"
_CURVE_STEPS, _FINAL_STEPS, _FINAL_EPISODES = 1000, 10_000, 100


@dataclass
class Evaluation:
    """How the agent plays after each round: up to `curve_episodes`, and `episodes` after the last.

    A point of the curve starts no episode after 1,000 steps. Without `episodes`, the last starts
    up to 100, and none after 10,000 steps, three time limits or a quarter of the run, whichever is
    most.
    """

    episodes: int | None = None
    curve_episodes: int = 10
    envs: int = 1
    vectorize: str = "sync"

    def __post_init__(self) -> None:
        check_positive(episodes=_FINAL_EPISODES if self.episodes is None else self.episodes)
        check_instances(self.envs, self.vectorize)
        if self.curve_episodes < 0:
            raise VamlError(f"curve_episodes must be 0 or more, not {self.curve_episodes}.")

    def play(self, loop: Loop) -> tuple[Episodes, np.ndarray] | None:
        """The first episodes, as many as suit a diagnosis, and the returns of all."""
        longest = loop.agent.world.time_limit or 1
        if not loop.finished:
            episodes, enough = self.curve_episodes, _CURVE_STEPS
        elif self.episodes is None:
            episodes, enough = _FINAL_EPISODES, max(_FINAL_STEPS, 3 * longest, loop.steps // 4)
        else:
            episodes, enough = self.episodes, None
        if not (loop.make_env and episodes):
            return None
        envs = min(self.envs, -(-enough // longest)) if enough else self.envs
        seed = 2**32 + 2 * loop.seed + loop.finished
        options = enough, envs, self.vectorize, loop.agent.world.window.most_rows
        return play_and_score(loop.make_env, loop.agent, episodes, seed, *options)


class Recorder(Callback):
    """Evaluates after each round, logs the scores, and keeps the run's folder up to date.

    Evaluation episodes have seeds of their own, and nothing is trained or selected on them.
    """

    def __init__(self, journal: Journal, evaluation: Evaluation, loggers: Sequence[Logger]) -> None:
        self.journal, self.out = journal, journal.folder
        self.evaluation, self.loggers = evaluation, loggers
        self.latest: Estimate | None = None  # Of the return.
        self._saved_at = time.monotonic()

    def on_train_start(self, trainer: Trainer, loop: Any) -> None:
        loop.collector.on_delay = [partial(self._write_unsaved, loop)]

    def on_train_batch_end(self, trainer: Trainer, loop: Any, *_: Any) -> None:
        if time.monotonic() > self._saved_at + SAVE_SECONDS:
            self._save_steps(loop)

    def on_train_epoch_end(self, trainer: Trainer, loop: Any) -> None:
        # While an upgraded run learns its stored steps again, its saved agent is the better one.
        if not trainer.is_global_zero or (loop.collector.catching_up and not loop.finished):
            return
        self._save_steps(loop, merge=loop.finished)
        with loop.as_saved():
            scores, diagnosis = self._evaluate(loop)
            if "return" in scores:
                loop.curve = [x for x in loop.curve if x[0] < loop.env_steps or not loop.steps]
                loop.curve.append((loop.env_steps, scores["return"]))
            self._save_agent(loop.agent)
            self._save_results(loop, scores, diagnosis)
        save_checkpoint(loop, self.out)  # Last, so that a resumed run finds the rest complete.
        step = loop.env_steps if loop.steps else loop.round * loop.updates
        scores |= {f"loss/{name}": loss.item() for name, loss in loop.losses.items()}
        scores["held_out/horizon"] = int(loop.agent.world.horizon)
        if diagnosis:
            scores |= {f"held_out/{name}": value for name, value in diagnosis.scalars.items()}
        self._log(scores, step, with_figures=loop.finished)

    def on_exception(self, trainer: Trainer, loop: Any, exception: BaseException) -> None:
        self._save_steps(loop, merge=True)
        loop.collector.close()

    def complete(self, loop: Loop) -> None:
        """Write again what a finished run's folder has lost."""
        with loop.as_saved():
            if not storage.is_whole(self.out):
                self._save_agent(loop.agent)
            if not (self.out / METRICS).exists():
                self._save_results(loop, *self._evaluate(loop))

    def _log(self, scores: dict[str, float], step: int, with_figures: bool) -> None:
        for logger in self.loggers:
            logger.log_metrics(scores, step)
            logger.save()
            if isinstance(logger, TensorBoardLogger):
                for path in (self.out / "diagnostics.png", self.out / SALIENCY):
                    if with_figures and path.exists():
                        picture = plots.pixels(path)
                        logger.experiment.add_image(path.stem, picture, step, dataformats="HWC")
                logger.experiment.flush()

    def _evaluate(self, loop: Loop) -> tuple[dict[str, float], Diagnosis | None]:
        world, scores, held_out = loop.agent.world, {}, loop.held_out
        if result := self.evaluation.play(loop):
            played, returns = result
            self.latest = mean, margin = estimate(returns)
            scores = {"return": mean, "episodes": len(returns)}
            scores |= {} if margin is None else {"return_interval": margin}
            rows = slice(world.window.most_rows)
            held_out = held_out or played.transitions(world.observations, world.actions, rows)
        return scores, held_out and diagnose(world, held_out, loop.agent.planner.value)

    def _save_results(
        self, loop: Loop, scores: dict[str, float], diagnosis: Diagnosis | None
    ) -> None:
        world = loop.agent.world
        metrics: dict[str, Any] = {
            "finished": loop.finished,
            "rounds": loop.round,
            "model_parameters": sum(weights.numel() for weights in world.model.parameters()),
            "horizon": int(world.horizon),
            "held_out": diagnosis.scalars if diagnosis else {},
        }
        if loop.make_env:
            metrics |= {"env_steps": loop.env_steps, "curve": loop.curve, **scores}
        if loop.finished and diagnosis:
            plots.save_figure(plots.diagnosis_figure(diagnosis), self.out / "diagnostics.png")
        if loop.finished and (seen := saliency_figure(loop.agent)):
            plots.save_figure(seen, self.out / SALIENCY)
        if loop.finished and loop.steps and loop.curve:
            figure = plots.learning_curves({"": {"evaluation": [loop.curve]}})
            plots.save_figure(figure, self.out / "curve.png")
        storage.write_json(self.out / METRICS, metrics)

    def _save_agent(self, agent: Agent) -> None:
        planner = {"planner": agent.planner} if agent.world.has_rewards else {}
        storage.write(self.out, world=agent.world, **planner)

    def _save_steps(self, loop: Loop, merge: bool = False) -> None:
        self._write_unsaved(loop)
        loop.collector.unsaved.clear()
        self.journal.merge(always=merge)
        self._saved_at = time.monotonic()

    def _write_unsaved(self, loop: Loop) -> None:
        """Within an episode this is a draft, which ends as truncated until it is written again."""
        if unsaved := loop.collector.unsaved:
            world, rows = loop.agent.world, list(unsaved.values())
            episodes = episodes_of(rows, world.observations, world.actions, world.time_limit)
            self.journal.append(episodes, first=min(unsaved))


def read_metrics(folder: Path) -> dict[str, Any]:
    try:
        metrics = json.loads((folder / METRICS).read_bytes())
        return {"rounds": metrics["rounds"]} | metrics
    except (ValueError, LookupError, TypeError) as error:
        raise VamlError(
            f"{folder / METRICS} is damaged ({error}). Remove it, and resuming writes it again."
        ) from error


class Progress(Callback):
    """A bar over real steps, or over rounds when offline."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder

    def on_train_start(self, trainer: Trainer, loop: Any) -> None:
        self.bar = tqdm(
            total=loop.steps or loop.rounds,
            initial=self._done(loop),
            unit="step" if loop.steps else "round",
            disable=not trainer.is_global_zero,
        )

    def on_train_epoch_end(self, trainer: Trainer, loop: Any) -> None:
        if self.recorder.latest:
            self.bar.set_postfix({"return": str(self.recorder.latest)}, refresh=False)
        self.bar.update(self._done(loop) - self.bar.n)

    def on_train_end(self, trainer: Trainer, loop: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, loop: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _done(self, loop: Loop) -> int:
        return loop.env_steps if loop.steps else loop.round

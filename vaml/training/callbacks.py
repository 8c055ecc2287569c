"""What happens around the rounds: evaluation, logs, saving and the progress bar."""

import dataclasses
from pathlib import Path
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from tqdm.auto import tqdm

from vaml import plots
from vaml.data import Episodes
from vaml.diagnostics import Diagnosis, diagnose
from vaml.envs import run_episodes
from vaml.storage import write_json
from vaml.training.checkpoint import save_checkpoint
from vaml.training.loop import Loop


class Recorder(Callback):
    """Evaluates after each round, logs to TensorBoard, and keeps the run's folder up to date.

    Evaluation episodes have seeds of their own, and nothing is trained or selected on them.
    """

    def __init__(self, out: Path, episodes: int, curve_episodes: int) -> None:
        self.out, self.episodes, self.curve_episodes = out, episodes, curve_episodes
        self.logger = TensorBoardLogger(out, name="", version="", default_hp_metric=False)

    def on_train_epoch_end(self, trainer: Trainer, loop: Any) -> None:
        if not trainer.is_global_zero:
            return
        episodes = self.episodes if loop.finished else self.curve_episodes
        scores, diagnosis = self._evaluate(loop, episodes)
        if "return" in scores:
            loop.curve.append((loop.env_steps, scores["return"]))
        self._save(loop, scores, diagnosis)
        step = loop.env_steps if loop.steps else loop.round * loop.updates
        scores |= {f"loss/{name}": loss.item() for name, loss in loop.losses.items()}
        scores["held_out/horizon"] = int(loop.agent.world.horizon)
        if diagnosis:
            scores |= {f"held_out/{name}": value for name, value in diagnosis.scalars.items()}
        self.logger.log_metrics(scores, step)
        if loop.finished and diagnosis:
            picture = plots.pixels(self.out / "diagnostics.png")
            self.logger.experiment.add_image("diagnostics", picture, step, dataformats="HWC")
        self.logger.experiment.flush()

    def on_exception(self, trainer: Trainer, loop: Any, exception: BaseException) -> None:
        if trainer.is_global_zero:
            self._save_steps(loop)

    def _evaluate(self, loop: Loop, episodes: int) -> tuple[dict[str, float], Diagnosis | None]:
        world, scores, held_out = loop.agent.world, {}, loop.held_out
        if loop.make_env and episodes:
            seed = 2**32 + 2 * loop.seed + loop.finished
            played = run_episodes(loop.make_env, loop.agent, episodes, seed)
            scores["return"] = float(played.returns().mean())
            held_out = held_out or played.transitions(world.states, world.actions)
        return scores, held_out and diagnose(world, held_out, loop.agent.planner.value)

    def _save(self, loop: Loop, scores: dict[str, float], diagnosis: Diagnosis | None) -> None:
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
        self._save_steps(loop)
        loop.agent.save(self.out)
        if loop.finished and diagnosis:
            plots.save_figure(plots.diagnosis_figure(diagnosis), self.out / "diagnostics.png")
        if loop.finished and loop.steps and loop.curve:
            figure = plots.learning_curves({"evaluation": [loop.curve]})
            plots.save_figure(figure, self.out / "curve.png")
        write_json(self.out / "metrics.json", metrics)
        save_checkpoint(loop, self.out)  # Last, so that a resumed run finds the rest complete.

    def _save_steps(self, loop: Loop) -> None:
        if loop.collected:
            world = loop.agent.world
            episodes = Episodes.from_transitions(loop.collected, world.states, world.actions)
            dataclasses.replace(episodes, time_limit=world.time_limit).save(self.out / "data.npz")


class Progress(Callback):
    """A bar over real steps, or over rounds when offline."""

    def on_train_start(self, trainer: Trainer, loop: Any) -> None:
        self.bar = tqdm(
            total=loop.steps or loop.rounds,
            initial=self._done(loop),
            unit="step" if loop.steps else "round",
            disable=not trainer.is_global_zero,
        )

    def on_train_epoch_end(self, trainer: Trainer, loop: Any) -> None:
        if loop.curve:
            self.bar.set_postfix({"return": f"{loop.curve[-1][1]:.4g}"}, refresh=False)
        self.bar.update(self._done(loop) - self.bar.n)

    def on_train_end(self, trainer: Trainer, loop: Any) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, loop: Any, exception: BaseException) -> None:
        if hasattr(self, "bar"):
            self.bar.close()

    def _done(self, loop: Loop) -> int:
        return loop.env_steps if loop.steps else loop.round

"""Collect a little, then update: Algorithm 1 of the paper, with one epoch for each round."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

import gymnasium
import lightning
import numpy as np
import torch
from torch import Tensor

from vaml.agent import Agent
from vaml.data import Episodes, Transitions
from vaml.diagnostics import measure_horizon
from vaml.envs.play import Row
from vaml.errors import VamlError, check_positive
from vaml.features.relevance import aim_lasso
from vaml.losses import Term
from vaml.losses.objective import Objective, check_finite
from vaml.models import ConvEncoder
from vaml.networks import aim_smoothing
from vaml.planners import Planner
from vaml.training.budget import reserve_memory
from vaml.training.collector import Collector
from vaml.training.experience import Experience
from vaml.training.markov import needs_history
from vaml.training.selection import BestAgent, copy_of_state, with_state
from vaml.training.update import Update

_BLOCK = 50  # Real steps between stretches of updates.
_SETTLING = 0.2  # The share of a round's updates that end it, at falling learning rates.
_RECENT = 0.3  # The share of a batch that comes from the newest quarter of the steps.
_WORTH_COMPILING = 10_000  # Updates.
_EARLY_ROUND = 500  # Its usual steps.
_NOT_MARKOV = (
    "On held-out steps, the past predicts much better than the present observation alone, so part "
    "of the state is hidden. Let the agent remember, with env.history=3 or so."
)


class Loop(lightning.LightningModule):
    """Trains an agent on `steps` real steps from `make_env`, on offline `data`, or on both.

    After every 50 real steps it makes `ratio` updates of world and planner for each of them, by
    default the planner's own ratio. A round lasts until an episode ends after `round_steps` steps,
    or after a tenth of the steps so far if that is more. It makes at least `updates` updates, which
    raises the ratio while there is little data, and its last ones slow down so that it ends with a
    settled agent.

    Without `steps` there are `rounds` rounds, and a tenth of the steps is held out. Give pictures
    as `Episodes`: they stay bytes, and only as many are held out as a `Window` allows.
    `action_masks` are those of the data's steps, `[N, M]`.

    `compile` passes the losses to `torch.compile`; by default, in runs long enough to repay that.
    All randomness follows from `seed` and the numbers of the round and the step.
    """

    def __init__(
        self,
        agent: Agent,
        loss: Term | Mapping[str, Term],
        make_env: Callable[[], gymnasium.Env] | None = None,
        steps: int = 0,
        data: Transitions | Episodes | None = None,
        seed: int = 0,
        rounds: int = 20,
        round_steps: int = 200,
        updates: int = 500,
        ratio: float | None = None,
        batch_size: int | None = None,
        learning_rate: float = 2e-3,
        compile: bool | None = None,
        action_masks: Tensor | None = None,
    ) -> None:
        super().__init__()
        ratio = agent.planner.ratio if ratio is None else ratio
        check_positive(rounds=rounds, round_steps=round_steps, updates=updates, ratio=ratio)
        if batch_size is None:
            batch_size = 64 if isinstance(agent.world.encoder, ConvEncoder) else 128
        check_positive(batch_size=batch_size, learning_rate=learning_rate)
        if steps < 0 or seed < 0:
            raise VamlError(f"steps and seed cannot be negative; got {steps} and {seed}.")
        if steps and make_env is None:
            raise VamlError("steps needs an environment. Give env.id, or leave steps out.")
        if steps and not agent.world.has_rewards:
            raise VamlError("A world without rewards cannot plan, so it learns only from data.")
        world = agent.world
        self.agent, self.objective = agent, Objective(agent.world, loss, agent.planner)
        self.make_env, self.steps, self.seed = make_env, steps, seed
        self.rounds, self.round_steps, self.updates = rounds, round_steps, updates
        self.ratio, self.batch_size = ratio, batch_size
        self.experience = Experience(world)
        self.replay = self.experience.replay
        logged = len(data) if isinstance(data, Episodes) else len(data[0]) if data else 0
        reserve_memory(self.replay, steps + logged, agent, batch_size)
        self.offline, self.held_out = self.experience.load(data, action_masks, bool(steps))
        self.collector, self.best = Collector(make_env), BestAgent()
        self.update = Update(agent, self.objective, learning_rate)
        planned = max(ratio, updates / _EARLY_ROUND) * steps or rounds * updates / 2
        is_long = planned >= _WORTH_COMPILING
        if is_long if compile is None else compile:
            self.update.compile()
        for planner in (part for part in agent.modules() if isinstance(part, Planner)):
            planner.replay, planner.collecting = self.replay, bool(steps)
        self.round, self.automatic_optimization = 0, False
        self._may_advise, self._suspects = world.window.length == 1, False
        self.curve: list[tuple[int, float]] = []
        self.losses: dict[str, Tensor] = {}

    @property
    def env_steps(self) -> int:
        return self.collector.steps

    @property
    def finished(self) -> bool:
        return self.env_steps >= self.steps if self.steps else self.round >= self.rounds

    def on_train_epoch_start(self) -> None:
        self._first_step, self._made = self.env_steps, 0
        self._length = max(self.round_steps, self.env_steps // 10)
        self._old_world = copy_of_state(self.agent.world)

    def on_train_batch_start(self, batch: int, batch_idx: int) -> int | None:
        """End the round if it is over. Callbacks then see it ended."""
        taken = self.env_steps - self._first_step
        if self.steps and taken < self._length and not self.finished:
            return None
        if not self.steps and self._made < (1 - _SETTLING) * self.updates:
            return None
        self._settle(max(self.updates, round(self._ratio * taken)) - self._made)
        self.round += 1
        self.trainer.should_stop |= self.finished
        return -1

    def training_step(self, batch: int) -> None:
        """One episode with updates on the way, or a trial; or offline, a stretch of updates."""
        planner = self.agent.planner
        if not self.steps:
            self._learn([1.0] * int(np.ceil(min(_BLOCK, (1 - _SETTLING) * self.updates))))
        elif planner.improves_online and planner.guided and self._is_time_for_trial:
            self._try_out()
        else:
            self._play(learning=True)

    @property
    def _is_time_for_trial(self) -> bool:
        can_fail = bool(self.agent.world.heads.terminates)
        return self.best.is_due(self.env_steps, can_fail) and self.collector.plays_afresh

    def _try_out(self) -> None:
        first, returns = self.env_steps, list[float]()
        while not (
            self.best.suffices(len(returns), self.env_steps - first) and self.collector.plays_afresh
        ):
            returns.append(self._play(learning=False))
            if self.finished:  # The last episode was cut short.
                return
        self.best.record(self._actor, returns, self.env_steps - first)
        self._catch_up()

    def _play(self, learning: bool) -> float:
        """Play an episode into the replay, and give its return."""
        most = min(max(1000, self.env_steps // 2), self.steps - self.env_steps)
        rows, total = list[Row](), 0.0
        for row in self.collector.play(self.agent, most, self._reseed(), explores=learning):
            rows.append(row)
            total += row.reward
            if learning and self.round and (self.env_steps - self._first_step) % _BLOCK == 0:
                self.experience.remember(rows)
                self._catch_up()
        self.experience.remember(rows)
        return total

    def _catch_up(self) -> None:
        if self._ratio:
            due = (1 - _SETTLING) * self._ratio * (self.env_steps - self._first_step)
            self._learn([1.0] * (int(due) - self._made))

    def as_saved(self) -> AbstractContextManager[None]:
        """Within this, the agent has the weights that did well in training."""
        return with_state(self._actor, self.best.stand_in)

    @property
    def _actor(self) -> torch.nn.Module:
        """What acting depends on. Latent states tie the planner to the world of its time."""
        return self.agent if self.agent.world.encoder.latent else self.agent.planner

    @property
    def _ratio(self) -> float:
        if self.round and self.agent.planner.warming_up:
            return 0.0
        return max(self.ratio, self.updates / self._length)

    def _learn(self, paces: list[float], prepare: bool = False) -> None:
        """An update at each of these multiples of the learning rates."""
        self._reseed(self._made, 1)
        world = self.agent.world
        if prepare or not self._made:
            observed = self.replay.summary().to(self.device)
            aim_lasso(self.agent, observed, world.window.codec, world.actions)
            if world.model.generalises:
                aim_smoothing(self.agent, len(self.replay), self.batch_size)
            data = world.calibrate(
                observed, self.experience.pieces() if world.encoder.latent else ()
            )
            self.experience.fit_masks(-(-self.updates // 2))
            self.objective.prepare(world, data, complete=self.env_steps >= self.steps)
            self.agent.planner.prepare(world, data)
        for pace in paces:
            batch = self.replay.sample(self.batch_size, _RECENT if self.steps else 0.0)
            self.losses = self.update(batch.to(self.device), self.manual_backward, pace)
        self._made += len(paces)
        check_finite(self.losses.items())

    def _settle(self, updates: int) -> None:
        self.collector.close()
        self._learn(np.linspace(1, 0, max(updates, 1), endpoint=False).tolist(), prepare=True)
        world, taken = self.agent.world, self.env_steps - self._first_step
        world.fit_random_rewards(world.encoded([self.replay.summary()]), -(-self.updates // 2))
        self.agent.planner.finish(world)
        self.objective.finish(self.agent.planner)
        if self.held_out:
            measure_horizon(world, self.held_out)
            self._check_history(self.held_out)
        elif not self.round:
            world.horizon.fill_(1)
        elif taken >= self.round_steps // 2:  # A budget's last scrap says too little.
            with with_state(world, self._old_world):  # Which never saw this round's steps.
                horizon = measure_horizon(world, new := self.replay.since(len(self.replay) - taken))
                self._check_history(new)
            world.horizon.fill_(horizon)

    def _check_history(self, held_out: Transitions) -> None:
        """Online, new states can make one round fail the test, so it takes two in a row."""
        if self._may_advise:
            suspected, self._suspects = self._suspects, needs_history(self.agent.world, held_out)
            if self._suspects and (suspected or not self.steps):
                self._may_advise = False
                warnings.warn(_NOT_MARKOV, stacklevel=1)

    def _reseed(self, *keys: int) -> np.random.Generator:
        """Seed torch, and give a NumPy generator, from nothing that a resumed run would lack."""
        place = [self.seed, self.round, self.env_steps, self.global_rank]
        rng = np.random.default_rng([*place, *keys])
        torch.manual_seed(int(rng.integers(2**63)))
        return rng

    def check(self, trainer: lightning.Trainer) -> None:
        """Refuse a trainer that cannot run this loop."""
        if self.steps and trainer.world_size > 1:
            raise VamlError("Collecting runs in one process. Use one device, or offline data.")
        if trainer.limit_train_batches != 1 or isinstance(trainer.limit_train_batches, int):
            raise VamlError("The loop ends its own rounds. Leave limit_train_batches out.")
        if trainer.precision != "32-true":
            raise VamlError("The loop trains in float32. For lower precision, use model.bfloat16.")

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        return self.update.optimizers

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def on_train_start(self) -> None:
        self.check(self.trainer)
        for optimizer in self.update.optimizers:  # Puts a resumed one's state beside the weights.
            optimizer.load_state_dict(optimizer.state_dict())

    def on_train_end(self) -> None:
        self.collector.close()
        if self.best.stand_in:
            self._actor.load_state_dict(self.best.stand_in)

    def get_extra_state(self) -> dict[str, Any]:
        counts = {"round": self.round, "env_steps": self.env_steps}
        return counts | {"curve": self.curve, "best": self.best.state_dict()}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.round, self.curve = state["round"], state["curve"]
        self.collector.steps = state["env_steps"]
        self.best.load_state_dict(state["best"])

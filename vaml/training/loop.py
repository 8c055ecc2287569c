"""Collect, fit, plan: Algorithm 1 of the paper, with one epoch for each round."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import gymnasium
import lightning
import numpy as np
import torch
from lightning.pytorch.callbacks import LambdaCallback
from torch import Tensor

from vaml.agent import Agent
from vaml.data import Transitions
from vaml.diagnostics import measure_horizon
from vaml.envs.play import Row, episodes_of
from vaml.errors import VamlError, check_positive
from vaml.losses import Term
from vaml.tape import Tape
from vaml.training.collect import explore
from vaml.training.objective import Objective, check_finite
from vaml.training.optimiser import sparse_adam

_STEPS_PER_EPOCH = 10  # Each runs many updates: a Lightning step costs as much as a small update.


class Loop(lightning.LightningModule):
    """Trains an agent on `steps` real steps from `make_env`, on offline `data`, or on both.

    A round collects until an episode ends after `round_steps` steps, or after a tenth of the steps
    so far if that is more. It is cut short once it adds half as many as there are, which keeps
    the first rounds brief. It then makes `updates` updates of world and planner, or one for each
    new step if that is more, while the learning rate falls along a cosine. So every round ends
    with a settled agent, whatever the budget.

    Without `steps` there are `rounds` rounds, and a tenth of the episodes is held out.

    All randomness in a round follows from `seed` and the round's number.
    """

    def __init__(
        self,
        agent: Agent,
        loss: Term | Mapping[str, Term],
        make_env: Callable[[], gymnasium.Env] | None = None,
        steps: int = 0,
        data: Transitions | None = None,
        seed: int = 0,
        rounds: int = 20,
        round_steps: int = 200,
        updates: int = 500,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
    ) -> None:
        super().__init__()
        check_positive(rounds=rounds, round_steps=round_steps, updates=updates)
        check_positive(batch_size=batch_size, learning_rate=learning_rate)
        if steps < 0 or seed < 0:
            raise VamlError(f"steps and seed cannot be negative; got {steps} and {seed}.")
        if steps and make_env is None:
            raise VamlError("steps needs an environment. Give env.id, or leave steps out.")
        if not steps and (data is None or data.rows < 2):
            raise VamlError("There is nothing to learn from. Give steps, or data with more rows.")
        self.agent, self.objective = agent, Objective(agent.world, loss)
        self.make_env, self.steps, self.seed = make_env, steps, seed
        self.rounds, self.round_steps, self.updates = rounds, round_steps, updates
        self.batch_size, self.learning_rate = batch_size, learning_rate
        self.offline: Transitions | None
        self.held_out: Transitions | None
        self.offline, self.held_out = data.split(0.1) if data and not steps else (data, None)
        self.collected: Transitions | None = None
        self.round, self._may_tape = 0, True
        self.curve: list[tuple[int, float]] = []
        self.automatic_optimization = False
        self.optimizer = sparse_adam(self, learning_rate)

    @property
    def env_steps(self) -> int:
        return self.collected.rows if self.collected else 0

    @property
    def finished(self) -> bool:
        return self.env_steps >= self.steps if self.steps else self.round >= self.rounds

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def train_dataloader(self) -> range:
        return range(_STEPS_PER_EPOCH)

    def check(self, trainer: lightning.Trainer) -> None:
        """Refuse a trainer that cannot run this loop."""
        if self.steps and trainer.world_size > 1:
            raise VamlError("Collecting runs in one process. Use one device, or offline data.")
        if trainer.precision != "32-true":
            raise VamlError("The loop trains in float32. For lower precision, use model.bfloat16.")

    def on_train_start(self) -> None:
        self.check(self.trainer)
        # A tape would miss DDP's messages, and what the user's hooks change in mid-round.
        hooks = [self, *self.trainer.callbacks]  # type: ignore[attr-defined]
        self._may_tape = self.trainer.world_size == 1 and not any(map(_is_users, hooks))
        # A resumed optimiser was loaded on the CPU; this puts its step counts beside the weights.
        self.optimizer.load_state_dict(self.optimizer.state_dict())

    def on_train_epoch_start(self) -> None:
        rng = np.random.default_rng([self.seed, self.round, self.global_rank])
        torch.manual_seed(int(rng.integers(2**63)))
        new_steps = self._collect(rng) if self.steps else 0
        if self.collected:
            self._data = Transitions.concatenate(filter(None, [self.offline, self.collected]))
        elif self.offline:
            self._data = self.offline
        self._data = self._data.to(self.device)
        self.objective.prepare(self.agent.world, self._data, self.env_steps >= self.steps)
        self.agent.planner.prepare(self.agent.world, self._data)
        self._updates = max(self.updates, new_steps)
        self.losses: dict[str, Tensor] = {}
        # A tensor, so that a tape follows it.
        self._rate = self.optimizer.param_groups[0]["lr"] = torch.zeros((), dtype=torch.float64)
        self._next_update = Tape(self._update) if self._may_tape else self._update

    def training_step(self, share: int) -> None:
        first, last = (self._updates * part // _STEPS_PER_EPOCH for part in (share, share + 1))
        for update in range(first, last):
            decay = (1 + math.cos(math.pi * update / self._updates)) / 2
            self._rate.fill_(self.learning_rate * (0.02 + 0.98 * decay))
            self.losses = self._next_update()
        check_finite(self.losses.items())

    def on_train_batch_end(self, outputs: Any, batch: int, batch_idx: int) -> None:
        if batch_idx < _STEPS_PER_EPOCH - 1:
            return
        # Here, since callbacks see the epoch's end before the module does.
        self.agent.planner.finish(self.agent.world)
        if self.held_out:
            measure_horizon(self.agent.world, self.held_out)
        self.round += 1
        self.trainer.should_stop |= self.finished

    def get_extra_state(self) -> dict[str, Any]:
        collected = self.collected and list(self.collected)
        return {"round": self.round, "curve": self.curve, "collected": collected}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        self.round, self.curve = state["round"], state["curve"]
        self.collected = state["collected"] and Transitions(*state["collected"]).to("cpu")

    def _update(self) -> dict[str, Tensor]:
        batch = self._data.sample(self.batch_size)
        planning = self.agent.planner.update(self.agent.world, batch)
        total, losses = self.objective(self.agent.world, batch)
        if planning is not None:
            total, losses["planner"] = total + planning, planning
        self.optimizer.zero_grad()
        self.manual_backward(total)
        self.optimizer.step()
        return losses

    def _collect(self, rng: np.random.Generator) -> int:
        """Add a round's real steps to `collected`, even if the environment fails halfway."""
        assert self.make_env is not None
        world, rows = self.agent.world, list[Row]()
        least = max(self.round_steps, self.env_steps // 10)
        most = min(max(self.round_steps // 2, self.env_steps // 2, 1), self.steps - self.env_steps)
        with self.make_env() as env:
            try:
                for row in explore(env, self.agent, least, most, rng):
                    rows.append(row)
            finally:
                if rows:
                    fresh = episodes_of(rows, env).transitions(world.states, world.actions)
                    self.collected = Transitions.concatenate(filter(None, [self.collected, fresh]))
        # The new steps are held out until the updates begin. A budget's last scrap says too little.
        if not self.round:
            world.horizon.fill_(1)
        elif fresh.rows >= self.round_steps // 2:
            measure_horizon(world, fresh)
        return fresh.rows


def _is_users(hooks: object) -> bool:
    known = type(hooks).__module__.startswith(("vaml.", "lightning."))
    return not known or isinstance(hooks, LambdaCallback)

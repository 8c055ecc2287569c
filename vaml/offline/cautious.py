"""The default planner for a log."""

import numpy as np
import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.errors import VamlError, check_positive
from vaml.models import World
from vaml.offline.clone import FUNCTION_OF_STATE, Clone
from vaml.offline.judges import Judges, discounted
from vaml.offline.ladder import RUNGS, Ladder
from vaml.offline.log import ENOUGH_EPISODES, Log
from vaml.offline.support import SupportedValue
from vaml.optimiser import held_fixed, trainable
from vaml.planners import Planner
from vaml.planners.values import Value
from vaml.registry import register
from vaml.scales import upper_spread
from vaml.spaces import Codec

_BATCH, _WARM_UP, _STARTS, _LEAST_ROWS = 128, 400, 128, 50
_EXPLORATION = 0.05  # Online: a share of a Box's range, or of the steps.


@register("planner", "cautious")
class Cautious(Planner):
    """Leaves the logged controller only as far as the log supports.

    It clones the controller, and improves a `Ladder` of ever bolder policies in the world, once in
    `every` updates. Independent `judges` then replay the logged episodes under each. The agent
    acts by the one that is best after `caution` standard errors are taken off, if that still beats
    the clone. Its `value` is that of the logged controller.
    """

    stateless = sums_whole_episodes = True
    rung: Tensor  # The one in use; 0 is the clone.
    updates: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        gamma: float = 0.99,
        width: int = 128,
        sparsity: float = 4.0,
        lookahead: int = 20,
        every: int = 8,
        judges: int = 4,
        caution: float = 2.0,
    ) -> None:
        super().__init__(states, actions, gamma, _EXPLORATION * actions.finite)
        check_positive(lookahead=lookahead, every=every)
        if judges < 2 or caution < 0:
            raise VamlError(f"Use judges ≥ 2 and caution ≥ 0, not {judges} and {caution}.")
        self.every, self.caution, self.learning_rate = every, caution, 4e-3
        self.value: Value = Value(states, width, sparsity, averaging=0.1)
        self.features = self.value.features
        self.ladder = Ladder(states, Clone(states, actions), gamma, lookahead)
        self.judges = Judges(states, actions, judges)
        self.register_buffer("rung", torch.tensor(0))
        self.register_buffer("updates", torch.tensor(0))

    def prepare(self, world: World, data: Transitions) -> None:
        self.log = Log(self.replay, world.encoder, self.actions, data)
        self.value.network.calibrate(data.states)
        self.ladder.network.calibrate(data.states)
        self.ladder.clone.calibrate(data)
        self.judges.prepare(data)
        lifetime = self.lifetime(world, data)
        if not self.value.scale.unit:
            log, rows = self.log, self.log.draw(256)
            returns = log.returns(rows, self.gamma, log.horizon(self.gamma, None, rest=0.05))
            is_cut = ~log.terminated[rows + log.left[rows] - 1]
            rest = is_cut * self.gamma ** log.left[rows] * data.rewards.mean() * lifetime
            centre, unit = upper_spread(returns + rest)
            self.value.scale.aim(torch.stack([centre, unit.maximum(log.reward_unit)]))

    def update(self, world: World, batch: Transitions) -> Tensor:
        log, ladder, rows = self.log, self.ladder, self.log.draw(_BATCH)
        steps = log.take(rows)
        loss = ladder.clone.loss(log, rows, steps, self.collecting)
        self.updates += 1
        if self.updates % 2:
            loss = loss + self.judges.loss(log, rows, steps)
        if self.updates == _WARM_UP:
            self._measure()
        if self.updates >= _WARM_UP and self.updates % self.every == 0:
            with held_fixed(trainable(ladder.clone)):
                loss = loss + ladder.loss(world, log, SupportedValue(self.value, log))
        with torch.no_grad():
            following = self.value(batch.next_states)[:, 0].masked_fill(batch.terminated, 0.0)
        outputs = self.value.network.online(batch.states)[:, 0]
        return loss + self.value.scale.loss(outputs, batch.rewards + self.gamma * following).mean()

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        self._measure()
        self.rung.zero_()
        if self.log.rows >= _LEAST_ROWS and (self.ladder.clone.varies or self.collecting):
            self.rung.copy_(self._sure_gains(world).argmax())

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    @torch.no_grad()
    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        return self.ladder.act(states, self.rung, allowed)

    def act_noisily(self, world: World, states: Tensor, allowed: Tensor | None = None) -> Tensor:
        actions = self.act_among(world, states, allowed)
        if self.actions.finite:
            return actions
        noise = _EXPLORATION * (self.high - self.low) * torch.randn_like(actions)
        return (actions + noise).clamp(self.low, self.high)

    def describe(self) -> str:
        if self.rung:
            return (
                f"The policy departs from the logged controller, at level {self.rung} of {RUNGS}."
            )
        reason = "No change gains for sure." if self.ladder.clone.varies else FUNCTION_OF_STATE
        reason = "The log is too small." if len(self.replay) < _LEAST_ROWS else reason
        return f"The policy stays with the logged controller. {reason}"

    def _measure(self) -> None:
        self.ladder.clone.measure(self.log)
        self.ladder.spread_out()

    def _sure_gains(self, world: World) -> Tensor:
        """The clone's gain over the log, and each rung's less `caution` standard errors.

        The clone is no safe baseline: that of a controller with a memory may be unstable.
        """
        log, rows = self.log, self.log.starts(self.gamma, _STARTS)
        rows = rows if len(rows) >= ENOUGH_EPISODES else log.draw(_STARTS // 4)
        rungs = torch.arange(1 + RUNGS, device=log.device).repeat_interleave(len(rows))

        def all_rungs(states: Tensor) -> Tensor:
            flat = states.flatten(0, 1)
            actions = self.ladder.act(flat, rungs.repeat(len(states)), world.allowed(flat))
            return actions.unflatten(0, states.shape[:2])

        horizon = log.horizon(self.gamma, world.time_limit, rest=0.1)
        states = log.take(rows).states.repeat(1 + RUNGS, 1)
        played = self.judges.play(log, all_rungs, states, rows, horizon)
        returns = discounted(played, self.gamma).unflatten(1, (1 + RUNGS, -1))
        gains = returns - log.returns(rows, self.gamma, horizon)  # [judges, 1 + RUNGS, N]
        variance = gains.mean(2).var(0) + gains.mean(0).var(1) / len(rows)
        variance[0] = 0
        return (gains.mean((0, 2)) - self.caution * variance.sqrt()).nan_to_num(-np.inf)

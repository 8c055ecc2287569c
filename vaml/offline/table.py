"""The default planner for the log of a small finite task."""

from typing import Any

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.features import Aggregation
from vaml.models import World
from vaml.models.exponential import fits_table
from vaml.offline.clone import FUNCTION_OF_STATE
from vaml.planners import FiniteMDP, Planner
from vaml.planners.values import LinearValue
from vaml.registry import register
from vaml.spaces import Codec
from vaml.spaces.masks import permits

_ITERATIONS, _PRIOR = 40, 4.0


@register("planner", "cautious_table")
class CautiousTable(Planner):
    """Policy iteration on the logged steps, which begins at the logged controller.

    Each state takes the logged action with the highest Q less `caution` standard errors, so a rare
    action must be clearly better. The errors follow from the counts and from how much
    r + γV(x') varies, and vanish on a deterministic task. A state that was never left is worth
    as little as the worst, and takes the commonest action. Under a mask it takes the next best that
    was logged in that state, or else the commonest that was logged in any.
    """

    stateless = sums_whole_episodes = True
    every: Tensor
    ranks: Tensor  # `[states, actions]`: the highest is best, and 0 was never logged.
    changed: Tensor
    varies: Tensor  # Whether any state was logged with several actions.

    def __init__(
        self, states: Codec, actions: Codec, gamma: float = 0.99, caution: float = 2.0
    ) -> None:
        super().__init__(states, actions, gamma, epsilon=0.05)
        if not fits_table(states, actions):
            raise VamlError("A table needs small finite spaces. Use planner=cautious.")
        if caution < 0:
            raise VamlError(f"caution must be 0 or more, not {caution}.")
        self.caution = caution
        self.value: LinearValue = LinearValue(Aggregation(states))
        self.features = self.value.features
        self.register_buffer("every", actions.enumerate(), persistent=False)
        self.register_buffer("ranks", torch.zeros(states.count, actions.count))
        self.register_buffer("changed", torch.tensor(0))
        self.register_buffer("varies", torch.tensor(False))
        self.register_load_state_dict_pre_hook(_rank_stored_choices)

    def prepare(self, world: World, data: Transitions) -> None:
        self.lifetime(world, data)  # Refuses gamma=1 if no episode terminates.
        gamma = min(self.gamma, 1 - 1e-7)  # A policy on the way may never end its episodes.
        here, there = self.states.index(data.states), self.states.index(data.next_states)
        pairs = here, self.actions.index(data.actions)
        rewards, going_on = data.rewards.double(), (~data.terminated).double()

        def total(values: Tensor) -> Tensor:
            sums = values.new_zeros(self.states.count, self.actions.count)
            return sums.index_put_(pairs, values, accumulate=True)

        counts = total(torch.ones_like(rewards))
        divisor, left = counts.clamp(min=1), counts.any(-1)
        moves = rewards.new_zeros(*counts.shape, self.states.count)
        moves.index_put_((*pairs, there), going_on / divisor[pairs], accumulate=True)
        mdp = FiniteMDP(total(rewards) / divisor, moves)
        policy = counts / counts.sum(-1, keepdim=True).clamp(min=1)
        mdp.rewards[~left] = mdp.evaluate(policy, gamma)[left].min()
        policy[~left, counts.sum(0).argmax()] = 1
        usual = policy.argmax(-1)
        habit = 1e-9 * (rewards.abs().max() + 1e-9) * policy
        for _ in range(_ITERATIONS):
            values = mdp.evaluate(policy, gamma)
            q_values = mdp.backup(values, gamma)
            squares = total((rewards + gamma * going_on * values[there] - q_values[pairs]) ** 2)
            pooled = squares.sum() / (divisor - 1).sum().clamp(min=1)
            errors = ((squares + _PRIOR * pooled) / (divisor - 1 + _PRIOR) / divisor).sqrt()
            sure = (q_values - self.caution * errors + habit).where(counts > 0, -torch.inf)
            previous, policy = policy, sure.argmax(-1).where(left, usual)
            if previous.equal(policy):
                break
        self.value.weights.copy_(values[:, None])
        places = sure.argsort(descending=True, stable=True).argsort()
        shares = counts.sum(0) / counts.sum()
        self.ranks.copy_((1 + self.actions.count - places).where(counts > 0, shares))
        self.changed.copy_((policy != usual).sum())
        self.varies.copy_((counts > 0).sum(-1).max() > 1)

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        ranks = self.ranks[self.states.index(states)]
        if allowed is not None:
            ranks = ranks.where(permits(allowed[:, None], self.every, self.actions), -1.0)
        return self.every[ranks.argmax(-1)]

    def describe(self) -> str:
        if not self.varies:
            return f"The policy stays with the logged controller. {FUNCTION_OF_STATE}"
        return f"States in which the policy departs from the usual action: {self.changed}."


def _rank_stored_choices(planner: CautiousTable, state: dict, prefix: str, *_: Any) -> None:
    """Some saved runs hold only each state's best action."""
    if (choices := state.pop(f"{prefix}choices", None)) is not None:
        state[f"{prefix}ranks"] = (choices[:, None] == planner.every.to(choices)).all(-1).float()

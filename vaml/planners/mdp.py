"""Finite Markov decision processes, solved exactly."""

from dataclasses import dataclass
from typing import Any

import torch
from gymnasium import Env
from torch import Tensor
from torch.nn import functional

from vaml.errors import VamlError, check_discount


@dataclass(frozen=True)
class FiniteMDP:
    """Mean rewards `[S, A]`, and probabilities `[S, A, S]` of going on to each state.

    A row sums to less than one by the probability that the step terminates.
    """

    rewards: Tensor
    transitions: Tensor

    @staticmethod
    def from_env(env: Env) -> FiniteMDP:
        """Read the table `P` of one of Gymnasium's toy-text environments."""
        table: Any = getattr(env.unwrapped, "P", None)
        if table is None:
            raise VamlError(f"{env} has no transition table P. Learn one with `vaml train`.")
        rewards = torch.zeros(len(table), len(table[0]), dtype=torch.float64)
        transitions = rewards.new_zeros(*rewards.shape, len(table))
        reward_sums, masses = rewards.numpy(), transitions.numpy()
        for state, row in table.items():
            for action, entries in row.items():
                for probability, next_state, reward, terminated in entries:
                    reward_sums[state, action] += probability * reward
                    masses[state, action, next_state] += probability * (not terminated)
        return FiniteMDP(rewards, transitions)

    def backup(self, values: Tensor, gamma: float) -> Tensor:
        """Q = r + γ P V, `[S, A]`."""
        return self.rewards + gamma * self.transitions @ values

    def value_iteration(
        self,
        gamma: float,
        tolerance: float = 1e-10,
        start: Tensor | None = None,
        steps: int | None = None,
    ) -> Tensor:
        """The optimal Q, `[S, A]`, to within `tolerance` times the largest reward.

        With `steps` no episode lasts longer than that, so γ may be 1. A reward of -∞ forbids an
        action.
        """
        check_discount(gamma, allow_one=bool(steps))
        values = self.rewards.new_zeros(len(self.rewards)) if start is None else start
        enough = tolerance * (1 - gamma) * self.rewards.nan_to_num(neginf=0).abs().max()
        for _ in range(steps or round(50 / (1 - gamma))):  # By then only rounding is left.
            q_values = self.backup(values, gamma)
            previous, values = values, q_values.amax(-1)
            if (values - previous).abs().max() <= enough:
                break
        return q_values

    def evaluate(self, policy: Tensor, gamma: float) -> Tensor:
        """V^π `[S]`, for actions `[S]` or their probabilities `[S, A]`, by a linear solve."""
        check_discount(gamma)
        if policy.ndim == 1:
            policy = functional.one_hot(policy.long(), self.rewards.shape[1])
        policy = policy.to(self.rewards)
        moves = torch.einsum("sa,sat->st", policy, self.transitions)
        identity = torch.eye(len(moves)).to(moves)
        return torch.linalg.solve(identity - gamma * moves, (policy * self.rewards).sum(-1))

"""Simulated experience."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.models import World
from vaml.spaces import Codec


@torch.no_grad()
def roll_out(
    world: World, policy: Callable[[Tensor], Tensor], states: Tensor, length: int
) -> Transitions:
    """Up to `length` simulated steps from each state, step by step. None follows a termination."""
    steps: list[Transitions] = []
    while len(steps) < length and len(states):
        actions = policy(states)
        next_states, rewards, ended = world.step(states, actions)
        steps.append(Transitions(states, actions, rewards, next_states, ended, ~ended))
        states = next_states[~ended]
    return Transitions.concatenate(steps)


def perturbed(actions: Tensor, codec: Codec, bounds: Tensor, amount: float) -> Tensor:
    """Actions `[N, A]` with noise, within `bounds` `[2, A]`.

    Numbers get normal noise of `amount` times half their range. Each discrete part is replaced by
    a random one with probability `amount`.
    """
    low, high = bounds
    moved = actions + amount * (high - low) / 2 * torch.randn_like(actions)
    drawn = (torch.rand_like(actions) * (high + 1)).floor()
    replaced = drawn.where(torch.rand_like(actions) < amount, actions)
    split = codec.continuous
    return torch.cat([moved[:, :split], replaced[:, split:]], 1).clamp(low, high)

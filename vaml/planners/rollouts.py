"""Simulated experience."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.models import World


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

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


@torch.no_grad()
def extended(
    world: World, policy: Callable[[Tensor], Tensor], steps: Transitions, n: int, gamma: float
) -> Transitions:
    """Each step with the n - 1 that follow it: rewards Σ γ^k r_k, and the state after the last."""
    rewards, states, ended = steps.rewards, steps.next_states, steps.terminated
    for k in range(1, n):
        step = world.step(states, policy(states))
        rewards = rewards + gamma**k * step.rewards * ~ended
        states, ended = states.where(ended[:, None], step.next_states), ended | step.terminated
    return Transitions(steps.states, steps.actions, rewards, states, ended, ~ended)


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

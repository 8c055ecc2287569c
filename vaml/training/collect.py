"""Gathering real experience."""

from collections.abc import Iterator

import gymnasium
import numpy as np
import torch

from vaml.agent import Agent
from vaml.envs.play import Row, start_episode, take_step


@torch.no_grad()
def explore(
    env: gymnasium.Env, agent: Agent, least: int, most: int, rng: np.random.Generator
) -> Iterator[Row]:
    """Play until an episode ends after `least` steps in all, or until `most` steps.

    No episode outlives the call, so a checkpoint never needs a simulator's state.
    """
    states, actions = agent.world.states, agent.world.actions
    observation = None
    for taken in range(1, most + 1):
        if observation is None:
            observation = start_episode(env, int(rng.integers(2**32)))
            agent.reset()
        state = states.encode(states.stack([observation])).to(agent.world.device)
        action = actions.decode(agent.planner.explore(agent.world, state, rng))
        row = take_step(env, observation, actions.element(action, 0))
        yield row
        observation = None if any(row[4:]) else row[3]
        if observation is None and taken >= least:
            return

"""Playing episodes in real environments, and checking what they return."""

import copy
import math
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import gymnasium
import numpy as np

from vaml.data import Episodes
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError, check_positive
from vaml.spaces import Codec

_SIDE_BY_SIDE = 25

Row = tuple[Any, Any, float, Any, bool, bool]
"""Observation, action, reward, next observation, terminated, truncated."""


def take_step(env: gymnasium.Env, observation: Any, action: Any) -> Row:
    """Step, and check the reward. The observation is copied, since environments reuse arrays."""
    following, reward, terminated, truncated, _ = env.step(action)
    reward = np.asarray(reward, float).item()
    if not math.isfinite(reward):
        raise VamlError(f"The environment returned the reward {reward}. Fix its step method.")
    return observation, action, reward, _checked(following), bool(terminated), bool(truncated)


def start_episode(env: gymnasium.Env, seed: int) -> Any:
    return _checked(env.reset(seed=seed)[0])


def episodes_of(rows: list[Row], env: gymnasium.Env) -> Episodes:
    states, actions = Codec(env.observation_space), Codec(env.action_space)
    observations, taken, rewards, following, terminated, truncated = map(
        list, zip(*rows, strict=True)
    )
    truncated[-1] |= not terminated[-1]
    return Episodes(
        states.stack(observations),
        actions.stack(taken),
        np.array(rewards),
        states.stack(following),
        np.array(terminated),
        np.array(truncated),
        observation_space=env.observation_space,
        action_space=env.action_space,
        time_limit=time_limit_of(env),
    )


def run_episodes(
    make: Callable[[], gymnasium.Env], policy: Any, episodes: int, seed: int = 0
) -> Episodes:
    """Play whole episodes with an `Agent`, or a function from one observation to an action.

    An agent plays several environments side by side, so that it acts on batches.
    """
    check_positive(episodes=episodes)
    seeds = np.random.SeedSequence(seed).generate_state(episodes).tolist()
    batched = hasattr(policy, "act_many")
    width = min(episodes, _SIDE_BY_SIDE) if batched else 1
    rows: list[Row] = []
    with ExitStack() as stack:
        envs = [stack.enter_context(make()) for _ in range(width)]
        for first in range(0, episodes, width):
            if hasattr(policy, "reset"):
                policy.reset()
            latest = list(map(start_episode, envs, seeds[first : first + width]))
            played: list[list[Row]] = [[] for _ in latest]
            running = list(range(len(latest)))
            while running:
                actions = policy.act_many(latest) if batched else [policy(latest[0])]
                for place in running:
                    played[place].append(take_step(envs[place], latest[place], actions[place]))
                    latest[place] = played[place][-1][3]
                running = [place for place in running if not any(played[place][-1][4:])]
            rows += [row for episode in played for row in episode]
        return episodes_of(rows, envs[0])


def _checked(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _checked(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_checked, observation))
    if not np.isfinite(observation).all():
        raise VamlError(
            "The environment returned an observation with a NaN or an infinity. "
            "Fix its step or reset method."
        )
    return copy.copy(observation)

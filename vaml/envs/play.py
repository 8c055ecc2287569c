"""Playing episodes in real environments, and checking what they return."""

import copy
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from vaml.data import Episodes
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError, check_positive
from vaml.spaces import Codec


class Row(NamedTuple):
    """One real step, in the environment's own terms."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool


def take_step(env: gymnasium.Env, observation: Any, action: Any) -> Row:
    """Step, and check the reward. Arrays are copied, since environments change them in place."""
    action = copy.deepcopy(action)
    following, reward, terminated, truncated, _ = env.step(copy.deepcopy(action))
    reward = np.asarray(reward, float).item()
    if not math.isfinite(reward):
        raise VamlError(f"The environment returned the reward {reward}. Fix its step method.")
    return Row(observation, action, reward, _checked(following), bool(terminated), bool(truncated))


def start_episode(env: gymnasium.Env, seed: int) -> Any:
    return _checked(env.reset(seed=seed)[0])


def episodes_of(
    rows: list[Row], observations: Codec, actions: Codec, time_limit: int | None = None
) -> Episodes:
    seen, taken, rewards, following, terminated, truncated = map(list, zip(*rows, strict=True))
    return Episodes(
        observations.stack(seen),
        actions.stack(taken),
        np.array(rewards),
        observations.stack(following),
        np.array(terminated),
        np.array(truncated),
        observation_space=observations.space,
        action_space=actions.space,
        time_limit=time_limit,
    )


def rows_of(episodes: Episodes, first: int = 0) -> Iterator[Row]:
    """The inverse of `episodes_of`, from step `first` on."""
    observations, actions = map(Codec, episodes.spaces())  # type: ignore[arg-type]
    for row in range(first, len(episodes)):
        yield Row(
            observations.element(episodes.observations, row),
            actions.element(episodes.actions, row),
            float(episodes.rewards[row]),
            observations.element(episodes.next_observations, row),
            bool(episodes.terminated[row]),
            bool(episodes.truncated[row]),
        )


def run_episodes(
    make: Callable[[], gymnasium.Env],
    policy: Any,
    episodes: int,
    seed: int = 0,
    enough_steps: int | None = None,
) -> Episodes:
    """Play whole episodes with an `Agent`, or a function from one observation to an action.

    They take turns in one environment. None starts once `enough_steps` have been played.
    """
    check_positive(episodes=episodes)
    act, rows = getattr(policy, "act", policy), list[Row]()
    with make() as env:
        for start in np.random.SeedSequence(seed).generate_state(episodes).tolist():
            if hasattr(policy, "reset"):
                policy.reset()
            observation, ended = start_episode(env, start), False
            while not ended:
                rows.append(row := take_step(env, observation, act(observation)))
                observation, ended = row.next_observation, row.terminated or row.truncated
            if enough_steps and len(rows) >= enough_steps:
                break
    codecs = Codec(env.observation_space), Codec(env.action_space)
    return episodes_of(rows, *codecs, time_limit_of(env))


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

"""Playing episodes in real environments, and checking what they return."""

import copy
import math
from collections.abc import Callable, Iterator
from inspect import signature
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from vaml.data import Episodes
from vaml.data.masks import join_masks
from vaml.envs.make import time_limit_of
from vaml.errors import VamlError, check_positive
from vaml.spaces import Codec
from vaml.spaces.masks import flat_mask


class Row(NamedTuple):
    """One real step, in the environment's own terms."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    action_mask: np.ndarray | None = None


class Situation(NamedTuple):
    """All that a policy is told before it acts, under the names of `Agent.act`'s arguments."""

    observation: Any
    action_mask: np.ndarray | None
    reward: float | None  # Of the step that led here.


def take_step(env: gymnasium.Env, now: Situation, action: Any) -> tuple[Row, Situation]:
    """Step, and check the reward. Arrays are copied, since environments change them in place."""
    action = copy.deepcopy(action)
    following, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
    reward = np.asarray(reward, float).item()
    if not math.isfinite(reward):
        raise VamlError(f"The environment returned the reward {reward}. Fix its step method.")
    then, flags = _situation(env, following, info, reward), (bool(terminated), bool(truncated))
    return Row(now.observation, action, reward, then.observation, *flags, now.action_mask), then


def start_episode(env: gymnasium.Env, seed: int) -> Situation:
    return _situation(env, *env.reset(seed=seed), None)


def _situation(env: gymnasium.Env, observation: Any, info: Any, reward: float | None) -> Situation:
    mask = (info or {}).get("action_mask")
    is_masked = mask is not None and not isinstance(env.action_space, gymnasium.spaces.Box)
    return Situation(_checked(observation), flat_mask(mask) if is_masked else None, reward)


def acting(policy: Any) -> Callable[[Situation], Any]:
    """An agent or a function, given `action_mask` and `reward` if it has such arguments."""
    act = getattr(policy, "act", policy)
    names = signature(act).parameters.keys() & {"action_mask", "reward"}
    return lambda now: act(now.observation, **{name: getattr(now, name) for name in names})


def episodes_of(
    rows: list[Row], observations: Codec, actions: Codec, time_limit: int | None = None
) -> Episodes:
    seen, taken, rewards, following, terminated, truncated, masks = map(
        list, zip(*rows, strict=True)
    )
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
        action_masks=join_masks(
            [None if mask is None else mask[None] for mask in masks], [1] * len(rows)
        ),
    )


def rows_of(episodes: Episodes, first: int = 0) -> Iterator[Row]:
    """The inverse of `episodes_of`, from step `first` on."""
    observations, actions = map(Codec, episodes.spaces())  # type: ignore[arg-type]
    masks = episodes.action_masks
    for row in range(first, len(episodes)):
        yield Row(
            observations.element(episodes.observations, row),
            actions.element(episodes.actions, row),
            float(episodes.rewards[row]),
            observations.element(episodes.next_observations, row),
            bool(episodes.terminated[row]),
            bool(episodes.truncated[row]),
            masks[row] if masks is not None and masks[row].any() else None,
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
    act, rows = acting(policy), list[Row]()
    with make() as env:
        for start in np.random.SeedSequence(seed).generate_state(episodes).tolist():
            if hasattr(policy, "reset"):
                policy.reset()
            now, ended = start_episode(env, start), False
            while not ended:
                row, now = take_step(env, now, act(now))
                rows.append(row)
                ended = row.terminated or row.truncated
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

"""Making real environments."""

import os
import warnings
from typing import Any

import gymnasium

from vaml.envs.distractors import Distractors
from vaml.envs.repeat import Repeat
from vaml.envs.time_left import TimeLeft
from vaml.errors import VamlError, check_positive, install_hint

DEFAULT_TIME_LIMIT = 1000


def make_env(
    id: str,
    kwargs: dict[str, Any] | None = None,
    distractors: int = 0,
    mix: bool = False,
    noise: float = 0.0,
    time_limit: int | None = None,
    repeat: int = 1,
    history: int = 1,
    time_left: bool = False,
) -> gymnasium.Env:
    """`gymnasium.make`, with optional distractors, and each action held for `repeat` steps.

    `time_limit` counts the environment's own steps. Without any limit, episodes get 1,000.
    `time_left` makes that limit the task's true end, and shows the decisions left before it.
    `history` is only checked: it is the agent that remembers.
    """
    check_positive(repeat=repeat, history=history)
    check_positive(time_limit=1 if time_limit is None else time_limit)
    if noise and not distractors:
        raise VamlError(
            "env.noise is the distractors' noise. Add env.distractors, or leave it out."
        )
    if (is_control := "dm_control/" in id) and not os.environ.get("DISPLAY"):
        os.environ.setdefault("MUJOCO_GL", "disable")  # Else it looks for a screen on import.
    try:
        options = {"max_episode_steps": time_limit, "disable_env_checker": True, **(kwargs or {})}
        with warnings.catch_warnings():  # Importing dm_control turns on all deprecation warnings.
            env = gymnasium.make(id, **options)
    except Exception as error:  # Each environment has its own way to reject an argument.
        named = [extra for extra in ("mujoco", "box2d") if extra in str(error).lower()]
        hint = "".join(f" {install_hint(extra)}" for extra in ["control"] * is_control or named[:1])
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}."
        raise VamlError(
            f"Cannot make the environment {id}. {cause}{hint or ' Check env.id and env.kwargs.'}"
        ) from error
    if time_limit_of(env) is None:
        env = gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    env = Repeat(env, repeat) if repeat > 1 else env
    if time_left:
        env = TimeLeft(env, time_limit_of(env) or DEFAULT_TIME_LIMIT)
    return Distractors(env, distractors, mix, noise) if distractors or mix else env


def time_limit_of(env: gymnasium.Env) -> int | None:
    """The most decisions in an episode."""
    limit = env.spec.max_episode_steps if env.spec else None
    while limit and isinstance(env, gymnasium.Wrapper):
        limit, env = -(-limit // env.times) if isinstance(env, Repeat) else limit, env.env
    return limit

"""Making real environments."""

from typing import Any

import gymnasium

from vaml.envs.distractors import Distractors
from vaml.errors import VamlError, check_positive, install_hint

DEFAULT_TIME_LIMIT = 1000


def make_env(
    id: str,
    kwargs: dict[str, Any] | None = None,
    distractors: int = 0,
    mix: bool = False,
    noise: float = 0.0,
    time_limit: int | None = None,
) -> gymnasium.Env:
    """`gymnasium.make`, with optional distractors. Without any time limit, episodes get 1,000."""
    if time_limit is not None:
        check_positive(time_limit=time_limit)
    try:
        options = {"max_episode_steps": time_limit, "disable_env_checker": True, **(kwargs or {})}
        env = gymnasium.make(id, **options)
    except (gymnasium.error.Error, ImportError, TypeError) as error:
        hint = f" {install_hint('mujoco')}" if "mujoco" in str(error).lower() else ""
        raise VamlError(f"Cannot make the environment {id}: {error}{hint}") from error
    if time_limit_of(env) is None:
        env = gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    return Distractors(env, distractors, mix, noise) if distractors or mix else env


def time_limit_of(env: gymnasium.Env) -> int | None:
    return env.spec.max_episode_steps if env.spec else None

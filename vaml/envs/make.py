"""Making real environments."""

import os
import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

import gymnasium

from vaml.envs.distractors import Distractors
from vaml.envs.pixels import Background, Pixels
from vaml.envs.repeat import Repeat
from vaml.envs.time_left import TimeLeft
from vaml.envs.wrappers import WithoutText, wrap
from vaml.errors import VamlError, check_positive, install_hint
from vaml.spaces.descriptions import text_keys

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
    pixels: int | None = None,
    grey: bool = False,
    wrappers: Any = (),
    background: str | None = None,
    contrast: float = 1.0,
) -> gymnasium.Env:
    """`gymnasium.make`, then in turn `Repeat`, `Pixels`, `wrappers`, `Background`, `Distractors`.

    `time_limit` counts the environment's own steps. Without any limit, episodes get 1,000.
    `time_left` makes that limit the task's true end, and shows the decisions left before it.
    `history` is only checked: it is the agent that remembers. Text parts are left out.
    """
    check_positive(repeat=repeat, history=history)
    check_positive(time_limit=1 if time_limit is None else time_limit)
    if noise and not distractors:
        raise VamlError(
            "env.noise is the distractors' noise. Add env.distractors, or leave it out."
        )
    if grey and pixels is None:
        raise VamlError("env.grey is for rendered frames. Add env.pixels=64, or leave it out.")
    if contrast != 1 and background is None:
        raise VamlError("env.contrast is the background's. Add env.background, or leave it out.")
    options: dict[str, Any] = {"max_episode_steps": time_limit, "disable_env_checker": True}
    is_control, has_screen = "dm_control/" in id, os.environ.get("DISPLAY")
    if pixels is not None:
        options["render_mode"] = "rgb_array"
        if is_control:
            options["render_kwargs"] = {"height": pixels, "width": pixels, "camera_id": 0}
        if sys.platform == "linux" and not has_screen:
            os.environ.setdefault("MUJOCO_GL", "osmesa")
            os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
    if is_control and not has_screen:
        os.environ.setdefault("MUJOCO_GL", "disable")  # Else it looks for a screen on import.
    try:
        options |= kwargs or {}
        if is_control:
            _import_control()
        env = gymnasium.make(id, **options)
    except Exception as error:  # Each environment has its own way to reject an argument.
        named = [extra for extra in ("mujoco", "box2d") if extra in str(error).lower()]
        hint = "".join(f" {install_hint(extra)}" for extra in ["control"] * is_control or named[:1])
        if pixels and os.environ.get("MUJOCO_GL") == "osmesa" and "gl" in str(error).lower():
            hint = " To render without a screen, install OSMesa (libosmesa6), or set MUJOCO_GL=egl."
        cause = f"{type(error).__name__}: {str(error).rstrip('.')}."
        raise VamlError(
            f"Cannot make the environment {id}. {cause}{hint or ' Check env.id and env.kwargs.'}"
        ) from error
    if time_limit_of(env) is None:
        env = gymnasium.wrappers.TimeLimit(env, DEFAULT_TIME_LIMIT)
    env = Repeat(env, repeat) if repeat > 1 else env
    env = wrap(env if pixels is None else Pixels(env, pixels, grey), wrappers)
    env = WithoutText(env) if text_keys(env.observation_space) else env
    env = env if background is None else Background(env, background, contrast)
    if time_left:
        env = TimeLeft(env, time_limit_of(env) or DEFAULT_TIME_LIMIT)
    return Distractors(env, distractors, mix, noise) if distractors or mix else env


def _import_control() -> None:
    """Quietly: dm_control turns on all deprecation warnings, and shimmy misses its mazes."""
    with warnings.catch_warnings(), redirect_stdout(None):
        import shimmy  # noqa: F401


def time_limit_of(env: gymnasium.Env) -> int | None:
    """The most decisions in an episode."""
    limit = env.spec.max_episode_steps if env.spec else None
    while limit and isinstance(env, gymnasium.Wrapper):
        limit, env = -(-limit // env.times) if isinstance(env, Repeat) else limit, env.env
    return limit

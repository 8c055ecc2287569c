"""Observing what an environment draws, and drawing a distracting background behind it."""

from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium import spaces
from torch.nn import functional

from vaml.errors import VamlError, check_limit, install_hint
from vaml.spaces.pictures import is_picture

_LUMINANCE = np.array([0.299, 0.587, 0.114])
_COLOURS = ((), (1,), (3,))
_OPAQUE = 96  # A pixel that differs by this much from the ground hides the background fully.


class Pixels(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Observes the rendered frame, as bytes `[size, size, 3]`, or `[size, size]` if `grey`."""

    def __init__(self, env: gymnasium.Env, size: int, grey: bool = False) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, size=size, grey=grey)
        super().__init__(env)
        if env.render_mode != "rgb_array" or "rgb_array" not in env.metadata["render_modes"]:
            raise VamlError("env.pixels needs an environment that renders in the mode rgb_array.")
        if size < 8:
            raise VamlError(f"env.pixels is the side of the picture, 8 or more, not {size}.")
        check_limit("env.pixels", size, 256, "Lower it: 64 is usual.")
        self.size, self.grey = size, grey
        shape = (size, size) if grey else (size, size, 3)
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def observation(self, observation: Any) -> np.ndarray:
        try:
            drawn = np.array(self.env.render(), order="C")
        except gymnasium.error.DependencyNotInstalled as error:
            raise VamlError(f"Cannot render: {error}. {install_hint('video')}") from error
        drawn = 255 * drawn if drawn.dtype.kind == "f" else drawn
        frame = torch.from_numpy(drawn.astype(np.uint8, copy=False)).permute(2, 0, 1)
        small = functional.interpolate(frame[None], self.size, mode="bilinear", antialias=True)
        picture = small[0].permute(1, 2, 0).numpy()
        return (picture @ _LUMINANCE).round().astype(np.uint8) if self.grey else picture


class Background(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Replaces a picture's ground, the median colour of an episode's first frame, by a pattern.

    No action changes the pattern, which spans a share `contrast` of all brightnesses. If it is
    "moving", each colour is a plane wave whose direction, length and speed are drawn at reset, so
    it can be predicted exactly. If it is "noise", every pixel is drawn anew at each step.
    """

    def __init__(self, env: gymnasium.Env, kind: str = "moving", contrast: float = 1.0) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self, kind=kind, contrast=contrast)
        super().__init__(env)
        space: Any = env.observation_space
        if kind not in ("moving", "noise"):
            raise VamlError(f"env.background must be moving or noise, not {kind!r}.")
        if not 0 < contrast <= 1:
            raise VamlError(f"A background's contrast must be in (0, 1], not {contrast}.")
        if not (is_picture(space) and space.dtype == np.uint8 and space.shape[2:] in _COLOURS):
            raise VamlError(
                f"env.background needs a picture of bytes, with any colours last, not {space}. "
                "Add env.pixels=64."
            )
        self.kind, self.contrast, self._rng = kind, contrast, np.random.default_rng()
        self._shape = np.atleast_3d(space.low).shape
        self.observation_space = spaces.Box(0, 255, space.shape, np.uint8)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # A stream of its own, which leaves the task's episodes unchanged.
            self._rng = np.random.default_rng([seed, 2])
        observation, info = self.env.reset(seed=seed, options=options)
        height, width, colours = self._shape
        self._ground = np.median(observation.reshape(-1, colours), 0)
        angle, start = self._rng.uniform(0, 2 * np.pi, (2, colours))
        down, across = np.mgrid[0 : 1 : height * 1j, 0 : 1 : width * 1j][..., None]
        along = down * np.sin(angle) + across * np.cos(angle)
        self._phase = start + 2 * np.pi * self._rng.uniform(1, 3, colours) * along
        self._speed = self._rng.uniform(0.2, 0.6, colours)  # Radians per step.
        return self.observation(observation), info

    def observation(self, observation: np.ndarray) -> np.ndarray:
        if self.kind == "moving":
            self._phase += self._speed
            pattern = 127.5 * (1 + np.sin(self._phase))
        else:
            pattern = self._rng.uniform(0, 255, self._shape)
        pattern = self._ground + self.contrast * (pattern - self._ground)
        picture = observation.reshape(self._shape)
        cover = abs(picture - self._ground).max(-1, keepdims=True) / _OPAQUE
        mixed = pattern + cover.clip(max=1) * (picture - pattern)
        return mixed.round().astype(np.uint8).reshape(observation.shape)

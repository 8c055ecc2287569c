"""Observations that no action changes and no reward depends on."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vaml.errors import VamlError, check_limit


class Distractors(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Appends `count` coordinates with z' = sin(zW) + noise · N(0, I), and z ~ U[-1, 1] at reset.

    W ~ N(0, 4 / count) is drawn once from `seed`, so all copies are the same task. `mix` turns
    the whole observation by a fixed random orthogonal matrix. A Box is flattened and extended;
    any other observation becomes the pair (observation, z).
    """

    def __init__(
        self, env: gymnasium.Env, count: int, mix: bool = False, noise: float = 0.0, seed: int = 0
    ) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(
            self, count=count, mix=mix, noise=noise, seed=seed
        )
        super().__init__(env)
        if count < 0 or noise < 0:
            raise VamlError(f"distractors and noise cannot be negative; got {count} and {noise}.")
        check_limit("The number of distractors", count, 5000, "Use fewer.")
        rng = np.random.default_rng(seed)
        self.count, self.noise = count, noise
        self.dynamics = rng.normal(0, 2 / max(count, 1) ** 0.5, (count, count))
        self.rotation = None
        self._rng = np.random.default_rng()
        inner, limit = env.observation_space, np.full(count, np.inf if noise else 1.0, "f")
        self.flat = isinstance(inner, spaces.Box)
        if not isinstance(inner, spaces.Box):
            if mix:
                raise VamlError(f"env.mix needs Box observations, not {inner}.")
            self.observation_space = spaces.Tuple([inner, spaces.Box(-limit, limit)])
            return
        low, high = np.r_[inner.low.ravel(), -limit], np.r_[inner.high.ravel(), limit]
        self.observation_space = spaces.Box(low.astype("f"), high.astype("f"))
        if mix:
            check_limit("The size of an observation to mix", len(low), 6000, "Leave mix out.")
            self.rotation = np.linalg.qr(rng.normal(size=(len(low), len(low))))[0]
            self.observation_space = spaces.Box(-np.inf, np.inf, low.shape)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        if seed is not None:  # A stream of its own, which leaves the task's episodes unchanged.
            self._rng = np.random.default_rng([seed, 1])
        self._extra = self._rng.uniform(-1, 1, self.count)
        return super().reset(seed=seed, options=options)

    def step(self, action: Any) -> Any:
        self._extra = np.sin(self._extra @ self.dynamics)
        if self.noise:
            self._extra += self._rng.normal(0, self.noise, self.count)
        return super().step(action)

    def observation(self, observation: Any) -> Any:
        if not self.flat:
            return observation, self._extra.astype(np.float32)
        whole = np.concatenate([np.ravel(observation), self._extra])
        return (whole if self.rotation is None else whole @ self.rotation).astype(np.float32)

"""A learned world as a Stable-Baselines3 `VecEnv`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete, Space
from gymnasium.vector import AutoresetMode

from vaml.envs.model_env import ModelVectorEnv
from vaml.errors import require
from vaml.models import World
from vaml.spaces import Categories, Codec, Record

if TYPE_CHECKING:
    from stable_baselines3.common.vec_env import VecEnv
else:
    VecEnv = require("stable_baselines3.common.vec_env", "sb3").VecEnv


class ModelVecEnv(VecEnv):
    """`num_envs` simulations, with the options of `ModelVectorEnv`.

    Stable-Baselines3 takes categories to be 0, 1, 2, …. Where they are other numbers, such as -1
    and 1, it sees each one's place among them, and `real_actions` translates its choices.
    """

    def __init__(self, world: World | str | Path, num_envs: int, **options: Any) -> None:
        self.env = ModelVectorEnv(
            world, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options
        )
        self._states, self._choices = self.env.world.observations, self.env.world.actions
        super().__init__(num_envs, _shown_space(self._states), _shown_space(self._choices))

    def shown(self, observations: Any) -> Any:
        """A batch of the world's observations, as the agent sees them."""
        if not _needs_places(self._states):
            return observations
        return Codec(self.observation_space).decode(self._states.encode(observations))

    def real_actions(self, actions: np.ndarray) -> Any:
        """A batch of the agent's actions, as the world takes them."""
        if not _needs_places(self._choices):
            return actions
        return self._choices.decode(Codec(self.action_space).encode(actions))

    def reset(self) -> Any:
        observations, _ = self.env.reset(seed=self._seeds[0])
        self._reset_seeds()
        return self.shown(observations)

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = self.real_actions(actions)

    def step_wait(self) -> Any:
        observations, rewards, terminated, truncated, info = self.env.step(self._actions)
        infos = [{"TimeLimit.truncated": cut} for cut in (truncated & ~terminated).tolist()]
        for row in np.flatnonzero(terminated | truncated):
            last = info["final_obs"][row]
            infos[row]["terminal_observation"] = self.shown([last])[0]
        return self.shown(observations), rewards.astype(np.float32), terminated | truncated, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name) for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list:
        result = getattr(self.env, method_name)(*args, **kwargs)
        return [result for _ in self._get_indices(indices)]

    def env_is_wrapped(self, wrapper_class: type, indices: Any = None) -> list[bool]:
        return [False for _ in self._get_indices(indices)]


def _needs_places(codec: Codec) -> bool:
    space = codec.space
    unusual = isinstance(space, Categories | Record) or np.any(getattr(space, "start", 0))
    return codec.finite and bool(unusual)


def _shown_space(codec: Codec) -> Space:
    if not _needs_places(codec):
        return codec.copy_space()
    return MultiDiscrete(list(codec.categories)) if codec.space.shape else Discrete(codec.count)

"""A learned world as a Stable-Baselines3 `VecEnv`."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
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

    def __init__(self, world: World, num_envs: int, **options: Any) -> None:
        self.env = ModelVectorEnv(
            world, num_envs, autoreset_mode=AutoresetMode.SAME_STEP, **options
        )
        self._states, self._choices = _places(world.observations), _places(world.actions)
        super().__init__(
            num_envs,
            self._states or self.env.single_observation_space,
            self._choices or self.env.single_action_space,
        )

    def shown(self, observations: Any) -> Any:
        """A batch of the world's observations, as the agent sees them."""
        if self._states is None:
            return observations
        rows = self.env.world.observations.encode(observations)
        return rows.long().numpy().reshape(len(rows), *self._states.shape)

    def real_actions(self, actions: np.ndarray) -> Any:
        """A batch of the agent's actions, as the world takes them."""
        if self._choices is None:
            return actions
        return self.env.world.actions.decode(Codec(self._choices).encode(actions))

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
            infos[row]["terminal_observation"] = self.shown([last])[0] if self._states else last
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


def _places(codec: Codec) -> Any:
    """The space of a finite space's indices, or None if it needs no other."""
    space = codec.space
    unusual = isinstance(space, Categories | Record) or np.any(getattr(space, "start", 0))
    if not (codec.finite and unusual):
        return None
    return MultiDiscrete(list(codec.categories)) if space.shape else Discrete(codec.count)

"""A learned world as a Gymnasium environment."""

import warnings
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.spaces import Tuple
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from vaml.errors import VamlError, check_positive
from vaml.features import Features
from vaml.models import World
from vaml.models.world import CHUNK
from vaml.spaces import Record


class ModelVectorEnv(VectorEnv):
    """`num_envs` simulations that step in one batch.

    Episodes are as long as the model can be trusted. If its rewards were accurate up to the
    source's time limit, they have the source's start states and limit. Otherwise they branch from
    any real state, and are truncated after `world.horizon` steps. `horizon` overrides that
    measurement, and `branch=False` always plays whole episodes.

    `penalty` times the ensemble's disagreement about `value(x')` is taken off each reward.
    """

    def __init__(
        self,
        world: World,
        num_envs: int,
        *,
        branch: bool = True,
        horizon: int | None = None,
        penalty: float = 0.0,
        value: Features | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        check_positive(num_envs=num_envs, horizon=1 if horizon is None else horizon)
        if not world.calibrated:
            raise VamlError("This world has seen no data. Train it, or call world.calibrate(data).")
        if not world.has_rewards:
            raise VamlError(
                "This world was learned without rewards, so it cannot pay any. Train it with "
                "reward=module:function, or use world.predict and world.sample."
            )
        if penalty and (value is None or world.model.members == 1):
            raise VamlError(
                "A penalty needs an ensemble (model.members=5, say) and a value to disagree "
                "about: value=vaml.load_agent(folder).planner.value, or your own critic."
            )
        horizon = horizon or int(world.horizon)
        if branch and not horizon:
            warnings.warn(
                "This world's accuracy over many steps was never measured, so episodes are played "
                "whole. Call vaml.diagnostics.measure_horizon, or pass horizon= or branch=False.",
                stacklevel=2,
            )
        self.branches = branch and 0 < horizon < (world.time_limit or np.inf)
        self.time_limit = horizon if self.branches else world.time_limit
        self.world, self.num_envs, self.penalty, self.value = world, num_envs, penalty, value
        self.metadata = {"autoreset_mode": AutoresetMode(autoreset_mode)}
        self.single_observation_space = world.observations.copy_space()
        self.single_action_space = world.actions.copy_space()
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        if isinstance(self.single_action_space, Record):  # A Box would hold unlogged actions.
            self.action_space = Tuple(world.actions.copy_space() for _ in range(num_envs))
        self._bounds = world.actions.bounds().to(world.device)
        self._generator = torch.Generator(world.device)
        self._states = torch.zeros(num_envs, world.states.size, device=world.device)
        self._ages = np.zeros(num_envs, int)
        self._ended = np.zeros(num_envs, bool)
        self._started = False

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._generator.manual_seed(int(self.np_random.integers(2**63)))
        self._restart((options or {}).get("reset_mask", np.ones(self.num_envs, bool)))
        self._started = True
        return self._observe(), {}

    def step(self, actions: Any) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray, dict[str, Any]]:
        world, mode = self.world, self.metadata["autoreset_mode"]
        if not self._started or (mode is AutoresetMode.DISABLED and self._ended.any()):
            raise gymnasium.error.ResetNeeded("Call reset first, and again after an episode ends.")
        taken = world.actions.encode(actions)
        if len(taken) != self.num_envs:
            raise VamlError(f"Got {len(taken)} actions for {self.num_envs} environments.")
        taken = taken.to(world.device).clamp(*self._bounds)
        step = world.step(self._states, taken, self._generator)
        paid = step.rewards - self._penalties(taken) if self.penalty else step.rewards
        rewards = paid.numpy(force=True).astype(float)
        terminated = step.terminated.numpy(force=True).copy()
        self._states = step.next_states
        self._ages += 1
        truncated = self._ages >= (self.time_limit or np.inf)

        if self._ended.any():  # Under NEXT_STEP, this step only starts their next episodes.
            rewards[self._ended] = terminated[self._ended] = truncated[self._ended] = 0
            self._restart(self._ended.copy())
        self._ended = terminated | truncated
        info: dict[str, Any] = {}
        if mode is AutoresetMode.SAME_STEP and self._ended.any():
            last, ended = self._observe(), self._ended.copy()
            final = np.full(self.num_envs, None)
            for row in np.flatnonzero(ended).tolist():
                final[row] = world.observations.element(last, row)
            info = {"final_obs": final, "_final_obs": ended, "final_info": {}, "_final_info": ended}
            self._restart(ended)
        return self._observe(), rewards, terminated, truncated, info

    @torch.no_grad()
    def _observe(self) -> Any:
        return self.world.observations.decode(self.world.encoder.decode(self._states))

    @torch.no_grad()
    def _restart(self, mask: np.ndarray) -> None:
        pool = self.world.origins.visits if self.branches else self.world.origins.starts
        rows = np.flatnonzero(mask)
        chosen = pool[self.np_random.integers(len(pool), size=len(rows))]
        self._states[rows] = self.world.encoder(chosen)
        self._ages[rows], self._ended[rows] = 0, False

    def _penalties(self, actions: Tensor) -> Tensor:
        assert self.value is not None
        chunks = zip(self._states.split(CHUNK), actions.split(CHUNK), strict=True)
        return self.penalty * torch.cat([self.world.disagreement(*c, self.value) for c in chunks])


class ModelEnv(gymnasium.Env):
    """One simulation, with the options of `ModelVectorEnv`."""

    def __init__(self, world: World, **options: Any) -> None:
        self.world = world
        self._batch = ModelVectorEnv(world, 1, autoreset_mode=AutoresetMode.DISABLED, **options)
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self.branches, self.time_limit = self._batch.branches, self._batch.time_limit
        # A spec lets Gymnasium's tools make more copies.
        self.spec = gymnasium.envs.registration.EnvSpec(
            "vaml/Model-v0",
            lambda **_: ModelEnv(world, **options),
            max_episode_steps=self.time_limit,
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        return self.world.observations.element(self._batch.reset()[0], 0), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, rewards, terminated, truncated, _ = self._batch.step(
            self.world.actions.stack([action])
        )
        observation = self.world.observations.element(batch, 0)
        return observation, rewards.item(), terminated.item(), truncated.item(), {}

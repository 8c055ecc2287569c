"""A learned world as a Gymnasium environment."""

import warnings
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Tuple
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space
from torch import Tensor

from vaml.envs.invariants import Invariants
from vaml.errors import VamlError, check_positive
from vaml.features import Features
from vaml.models import World, load_world
from vaml.models.world import CHUNK
from vaml.spaces import Record

_FEWEST_STEPS = 2  # Gymnasium takes an environment that truncates at once for a broken one.


class ModelVectorEnv(VectorEnv):
    """`num_envs` simulations that step in one batch, of a world or of the one saved in a folder.

    Episodes are as long as the model can be trusted. If its rewards were accurate up to the
    source's time limit, they have the source's start states and limit. Otherwise they branch from
    any real state, and are truncated after `world.horizon` steps, or two if that is more. `horizon`
    overrides that measurement, and `branch=False` always plays whole episodes.

    `reset(options={"state": observations})` starts from a batch of your own.

    `penalty` times the ensemble's disagreement about `value(x')` is taken off each reward.
    """

    def __init__(
        self,
        world: World | str | Path,
        num_envs: int,
        *,
        branch: bool = True,
        horizon: int | None = None,
        penalty: float = 0.0,
        value: Features | None = None,
        autoreset_mode: AutoresetMode | str = AutoresetMode.NEXT_STEP,
    ) -> None:
        check_positive(num_envs=num_envs, horizon=1 if horizon is None else horizon)
        if horizon and not branch:
            raise VamlError("branch=False plays whole episodes, so it takes no horizon.")
        world = world if isinstance(world, World) else load_world(world)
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
        horizon = horizon or (max(int(world.horizon), _FEWEST_STEPS) if world.horizon else 0)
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
        observed = 0 if world.encoder.latent else world.states.continuous
        self._invariants = Invariants(world.origins.visits, observed)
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
        options = options or {}
        if unknown := set(options) - {"state", "reset_mask"}:
            raise VamlError(f"reset has the options state and reset_mask, not {unknown.pop()!r}.")
        given = self._rows_of(options["state"]) if "state" in options else None
        self._restart(options.get("reset_mask", np.ones(self.num_envs, bool)), given)
        self._started = True
        return self._observe(), self._masks()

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
        self._states = self._invariants.restore(step.next_states)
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
        return self._observe(), rewards, terminated, truncated, info | self._masks()

    def _masks(self) -> dict[str, Any]:
        """The `info` that holds the states' action masks, in Gymnasium's form."""
        if (allowed := self.world.allowed(self._states)) is None:
            return {}
        masks = allowed.numpy(force=True).astype(np.int8)
        return {"action_mask": masks, "_action_mask": np.ones(self.num_envs, bool)}

    @torch.no_grad()
    def _observe(self) -> Any:
        return self.world.observations.decode(self.world.encoder.decode(self._states))

    def _rows_of(self, observations: Any) -> Tensor:
        """What the encoder reads of observations that begin episodes."""
        rows = self.world.observations.encode(observations)
        if len(rows) != self.num_envs:
            raise VamlError(f"Got {len(rows)} states for {self.num_envs} environments.")
        if not rows.clamp(*self.world.observations.bounds()).equal(rows):
            raise VamlError(f"The state to reset to must lie in {self.single_observation_space}.")
        window, idle = self.world.window, rows.new_zeros(len(rows), self.world.actions.size)
        past = [rows] * window.length, [idle] * (window.length - 1)
        return window.join(*past, ages=rows.new_zeros(len(rows))).to(self.world.device)

    @torch.no_grad()
    def _restart(self, mask: np.ndarray, given: Tensor | None = None) -> None:
        pool = self.world.origins.visits if self.branches else self.world.origins.starts
        rows = torch.from_numpy(np.flatnonzero(mask))
        drawn = pool[torch.from_numpy(self.np_random.integers(len(pool), size=len(rows)))]
        self._states[rows] = self.world.encoder(drawn if given is None else given[rows])
        self._ages[mask], self._ended[mask] = 0, False

    def _penalties(self, actions: Tensor) -> Tensor:
        assert self.value is not None
        chunks = zip(self._states.split(CHUNK), actions.split(CHUNK), strict=True)
        return self.penalty * torch.cat([self.world.disagreement(*c, self.value) for c in chunks])


class ModelEnv(gymnasium.Env):
    """One simulation, with the options of `ModelVectorEnv`.

    `reset(options={"state": observation})` starts from an observation of your own.
    """

    def __init__(self, world: World | str | Path, **options: Any) -> None:
        self._batch = ModelVectorEnv(world, 1, autoreset_mode=AutoresetMode.DISABLED, **options)
        self.world = self._batch.world
        self.observation_space = self._batch.single_observation_space
        self.action_space = self._batch.single_action_space
        self.branches, self.time_limit = self._batch.branches, self._batch.time_limit
        # The spec holds the source's limit, since a copy may be made with another horizon.
        source = world if isinstance(world, World) else str(Path(world).absolute())
        self.spec = EnvSpec(
            "vaml/Model-v0",
            f"{__name__}:ModelEnv",
            max_episode_steps=self.world.time_limit,
            kwargs={"world": source, **options},
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._batch.np_random = self.np_random
        if options and "state" in options:
            options = options | {"state": self.world.observations.stack([options["state"]])}
        batch, info = self._batch.reset(options=options)
        return self.world.observations.element(batch, 0), self._own(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        batch, rewards, terminated, truncated, info = self._batch.step(
            self.world.actions.stack([action])
        )
        observation = self.world.observations.element(batch, 0)
        return observation, rewards.item(), terminated.item(), truncated.item(), self._own(info)

    def _own(self, info: dict[str, Any]) -> dict[str, Any]:
        """A MultiDiscrete's mask is a tuple of parts, as its `sample` takes it."""
        if not info:
            return {}
        parts = np.split(info["action_mask"][0], np.cumsum(self.world.actions.categories)[:-1])
        return {"action_mask": tuple(parts) if self.action_space.shape else parts[0]}

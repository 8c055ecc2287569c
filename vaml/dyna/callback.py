"""Dyna as a Stable-Baselines3 callback."""

from functools import partial
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor

from vaml.data.arrays import map_arrays
from vaml.dyna.networks import CriticValue, input_weights
from vaml.dyna.replay import EXPLORATION, ModelReplay
from vaml.errors import VamlError, check_positive, require
from vaml.models import World
from vaml.networks import shrink_inputs

if not TYPE_CHECKING:
    require("stable_baselines3", "sb3")

from stable_baselines3 import DQN
from stable_baselines3.common.buffers import DictReplayBuffer, NStepReplayBuffer, ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.torch_layers import CombinedExtractor, FlattenExtractor
from stable_baselines3.common.type_aliases import ReplayBufferSamples
from stable_baselines3.common.vec_env import VecNormalize

_BLOCK = 25  # The fewest real steps between stretches of updates.
_CHUNK = 10  # The agent's updates between steps of the lasso.
_SPARSITY = 0.5
_DQN_STEPS = 10  # Its Huber loss ignores terminations while they are rare. Long returns hold more.
_TARGET_PERIOD = 500  # DQN's updates between copies to its target. Fewer let Q diverge.
_BACKLOG = 2500  # The most steps from before the start that the first fit makes up for.


class Dyna(BaseCallback):
    """Trains SAC, TD3, DDPG, DQN or TQC on a model's rollouts too: `learn(n, callback=Dyna())`.

    For each real step, a world gets `model_updates` updates on the agent's replay, with the agent's
    critic as its value, and the agent gets `updates` more of its own, on a `ModelReplay`'s batches.
    Further `options` go to that.

    `sparsity` is the strength of a group lasso on the agent's inputs that seem irrelevant, as a
    share of Adam's largest step. It is 0.5 by default, or 0 behind a custom features extractor.
    """

    model: Any

    def __init__(
        self,
        updates: float = 10,
        model_updates: float = 2,
        sparsity: float | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        check_positive(updates=updates)
        if min(model_updates, sparsity or 0) < 0:
            raise VamlError("model_updates and sparsity cannot be negative.")
        self.updates, self.model_updates, self.sparsity = updates, model_updates, sparsity
        self.options = options
        self._served: Any = None

    @property
    def world(self) -> World:
        """The learned world, in the environment's own units."""
        return self.replay.world

    def _init_callback(self) -> None:
        model = self.model
        _check_agent(model)
        self._done_until = max(model.num_timesteps, model.learning_starts)
        if self._served is model:  # A further call of `learn` goes on with the same world.
            return
        self._flat = model.policy.features_extractor_class in (FlattenExtractor, CombinedExtractor)
        if self.sparsity and not self._flat:
            raise VamlError("The lasso cannot reach past a custom extractor. Leave sparsity out.")
        critic = CriticValue(model.policy)
        n_steps = max(model.n_steps, _DQN_STEPS if isinstance(model, DQN) else 1)
        usual: dict[str, Any] = {"exploration": EXPLORATION, "n_steps": n_steps}
        self.replay = ModelReplay(
            model.observation_space,
            model.action_space,
            policy=self._act,
            value=lambda states: critic(self._normalised(states)),
            device=model.device,
            gamma=model.gamma,
            **usual | self.options,
        )
        if not (self.model_updates or self.world.calibrated or self.replay.real_share == 1):
            raise VamlError("model_updates=0 needs a trained world. Give world=.")
        self._bounds = self.replay.actions.bounds().to(model.device)
        self._served, self._since_target, self._backlog = model, 0, _BACKLOG

    def _on_step(self) -> bool:
        return True

    def _on_rollout_end(self) -> None:
        steps = self.model.num_timesteps - self._done_until
        if steps * min(1, self.updates) < _BLOCK:
            return
        columns = self._real_steps()
        unseen = max(steps, min(len(columns[2]), self._backlog))
        self._done_until, self._backlog = self.model.num_timesteps, 0
        updates = int(np.ceil(self.model_updates * unseen))
        for name, loss in self.replay.fit(*columns, updates=updates).items():
            self.logger.record(f"dyna/{name}_loss", loss)
        self.train(round(self.updates * steps))

    def train(self, updates: int) -> None:
        """Let the agent make so many of its own updates, on batches from the model."""
        model, real = self.model, self.model.replay_buffer
        model.replay_buffer = SimpleNamespace(sample=self._sample)
        try:
            for chunk in np.diff([*range(0, updates, _CHUNK), updates]).tolist():
                model.train(gradient_steps=chunk, batch_size=model.batch_size)
                self._shrink_inputs(chunk)
                if isinstance(model, DQN):
                    self._follow_with_target(chunk)
        finally:
            model.replay_buffer = real

    def _real_steps(self) -> tuple[Any, ...]:
        """The buffer's columns in the environment's units, one environment after the other."""
        buffer = self.model.replay_buffer
        stored = buffer.observations, buffer.actions, buffer.rewards, buffer.next_observations
        states, actions, rewards, next_states, done, timeout = map_arrays(
            lambda array: array[: buffer.size()].swapaxes(0, 1).reshape(-1, *array.shape[2:]),
            (*stored, buffer.dones, buffer.timeouts),
        )
        if isinstance(self.model.action_space, Box):
            actions = self._from_unit(torch.as_tensor(actions))
        return states, actions, rewards, next_states, done > timeout, timeout > 0

    def _sample(self, batch_size: int, env: VecNormalize | None = None) -> ReplayBufferSamples:
        """A batch as the agent's own buffer would give it."""
        states, actions, rewards, next_states, terminated = self.replay.sample(batch_size)
        if isinstance(self.model.action_space, Box):
            low, high = self._bounds
            actions = 2 * (actions.flatten(1) - low) / (high - low).clamp(min=1e-12) - 1
        if env is not None:
            rewards = rewards.new_tensor(env.normalize_reward(rewards.numpy(force=True)))
        return ReplayBufferSamples(
            observations=self._normalised(states),
            actions=actions,
            next_observations=self._normalised(next_states),
            dones=terminated.float()[:, None],
            rewards=rewards[:, None],
        )

    def _act(self, states: Any) -> Tensor:
        policy, was_training = self.model.policy, self.model.policy.training
        policy.set_training_mode(False)  # Rollouts begin in the midst of the agent's update.
        actions = policy(self._normalised(states), deterministic=False)
        policy.set_training_mode(was_training)
        return self._from_unit(actions) if isinstance(self.model.action_space, Box) else actions

    def _from_unit(self, actions: Tensor) -> Tensor:
        low, high = self._bounds.to(actions.device)
        return torch.lerp(low, high, (actions.float() + 1) / 2)

    def _normalised(self, states: Any) -> Any:
        """What `VecNormalize` would show the agent, by operations that pass gradients."""
        env = self.model.get_vec_normalize_env()
        if env is None or not env.norm_obs:
            return states
        if not isinstance(states, dict):
            return _standardised(env, states, env.obs_rms)
        scale = partial(_standardised, env)
        return states | {key: scale(states[key], env.obs_rms[key]) for key in env.norm_obs_keys}

    @torch.no_grad()
    def _shrink_inputs(self, updates: int) -> None:
        """The world's lasso, on the agent's networks too."""
        suspicion, codec = self.world.heads.network.suspicion, self.replay.states
        sparsity = _SPARSITY if self.sparsity is None else self.sparsity
        if suspicion is None or not (sparsity and self._flat):
            return
        policy, rows = self.model.policy, suspicion.new_zeros(2, codec.size)
        rows[0, : codec.continuous] = suspicion
        reader = policy.q_net if isinstance(self.model, DQN) else policy.actor
        # The extractor puts each coordinate where the networks read it. One-hot parts cancel.
        marked, plain = reader.extract_features(codec.unflatten(rows), reader.features_extractor)
        optimizer = (policy if isinstance(self.model, DQN) else policy.actor).optimizer
        step = sparsity * updates * optimizer.param_groups[0]["lr"] * (marked - plain)
        for weights in input_weights(policy):
            shrink_inputs(weights[: len(step)], step * weights.shape[1] ** 0.5)

    def _follow_with_target(self, updates: int) -> None:
        """DQN moves its target by real steps, which would leave further updates nothing to do."""
        self._since_target += updates
        if self._since_target >= _TARGET_PERIOD:
            self.model.q_net_target.load_state_dict(self.model.q_net.state_dict())
            self._since_target = 0


def _standardised(env: VecNormalize, values: Tensor, moments: Any) -> Tensor:
    mean, scale = map(values.new_tensor, [moments.mean, np.sqrt(moments.var + env.epsilon)])
    return ((values - mean) / scale).clamp(-env.clip_obs, env.clip_obs)


def _check_agent(model: Any) -> None:
    name, space = type(model).__name__, model.observation_space
    has_critic = hasattr(getattr(model.policy, "critic_target", None), "q_networks")
    if not (isinstance(model, DQN) or (isinstance(model, OffPolicyAlgorithm) and has_critic)):
        raise VamlError(
            f"Dyna serves SAC, TD3, DDPG, DQN and TQC, not {name}. Train that in a vaml.ModelEnv."
        )
    buffer: Any = model.replay_buffer
    if type(buffer) not in (ReplayBuffer, DictReplayBuffer, NStepReplayBuffer):
        raise VamlError(
            f"Simulated steps would bypass what a {type(buffer).__name__} does to real ones. "
            "Leave replay_buffer_class out, or use vaml.ModelReplay in your own loop."
        )
    if buffer.optimize_memory_usage:
        raise VamlError(
            "With optimize_memory_usage, a buffer loses each episode's last state. Turn it off."
        )
    if any(map(is_image_space, getattr(space, "spaces", {"": space}).values())):
        raise VamlError("Dyna predicts observations, which cannot be pictures. Use vaml train.")

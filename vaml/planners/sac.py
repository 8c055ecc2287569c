"""Model-based policy optimisation (Janner et al., 2019) around Stable-Baselines3's SAC."""

from collections import deque
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor, nn

from vaml.data import Transitions
from vaml.errors import VamlError, check_positive, require
from vaml.models import World
from vaml.networks import shrink_inputs
from vaml.planners.base import Planner
from vaml.planners.rollouts import roll_out
from vaml.planners.values import beside_value
from vaml.registry import register
from vaml.spaces import Codec


class CriticValue(nn.Module):
    """V(x) = Q(x, π(x)) for an SAC policy's first target critic."""

    def __init__(self, policy: Any) -> None:
        super().__init__()
        self.policy = policy

    def forward(self, states: Tensor) -> Tensor:
        return self.policy.critic_target.q_networks[0][-1](self._hidden(states))

    def features(self, states: Tensor) -> Tensor:
        last = self.policy.critic_target.q_networks[0][-1]
        return beside_value(self._hidden(states), last.weight.T)

    def _hidden(self, states: Tensor) -> Tensor:
        actions = self.policy.actor.mu(self.policy.actor.latent_pi(states)).tanh()
        hidden = torch.cat([states, actions], -1)
        for layer in list(self.policy.critic_target.q_networks[0])[:-1]:
            hidden = layer(hidden)
        return hidden


@register("planner", "sac")
class ModelSAC(Planner):
    """For each model update, takes `gradient_steps` steps of SAC on short simulated rollouts.

    Every `refresh` updates it simulates `rollouts` from real states, for as long as the world can
    be trusted and at most `length` steps. The last `keep` such sets are replayed, beside a
    `real_share` of real steps. Between SAC's steps, its networks get the usual group lasso.
    """

    log_temperature: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        gamma: float = 0.98,
        epsilon: float = 0.1,
        width: int = 64,
        learning_rate: float = 1e-3,
        batch_size: int = 256,
        gradient_steps: int = 2,
        rollouts: int = 1024,
        length: int = 3,
        refresh: int = 50,
        keep: int = 8,
        real_share: float = 0.05,
        sparsity: float = 0.5,
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        check_positive(rollouts=rollouts, length=length, refresh=refresh, keep=keep)
        if actions.finite or states.categories:
            raise VamlError(
                f"planner=sac needs continuous observations and actions, not {states.space} with "
                f"{actions.space}. Use planner=fvi."
            )
        self.rollouts, self.length, self.refresh = rollouts, length, refresh
        self.gradient_steps, self.real_share = gradient_steps, real_share
        self.shrinkage = sparsity * learning_rate * gradient_steps * min(1, states.size / 32)
        self.options = {
            "gamma": gamma,
            "learning_rate": learning_rate,
            "batch_size": batch_size,
            "policy_kwargs": {"net_arch": [width, width]},
        }
        # A frozen copy of SAC's networks, which acts, drives the loss and is saved.
        self.value = CriticValue(self._make_sac(torch.device("cpu")).policy.requires_grad_(False))
        self.features = self.value.features
        self.register_buffer("log_temperature", torch.zeros(1))
        self.sac: Any = None
        self._sets: deque[Transitions] = deque(maxlen=keep)

    def prepare(self, world: World, data: Transitions) -> None:
        if self.sac is None:
            self.sac = self._make_sac(world.device)
            self.sac.policy.load_state_dict(self.value.policy.state_dict())
            self.sac.log_ent_coef.data.copy_(self.log_temperature)
            self.sac.replay_buffer = self
        self._real, self._updates = data, 0

    def update(self, world: World, batch: Transitions) -> None:
        if self._updates % self.refresh == 0:
            self._copy_from_sac()
            length = max(1, min(self.length, int(world.horizon)))
            starts = self._real.sample(self.rollouts).states
            self._sets.append(roll_out(world, self._draw_actions, starts, length))
            self.simulated = Transitions.concatenate(self._sets)
        self._updates += 1
        self.sac.train(self.gradient_steps, self.sac.batch_size)
        for network in (self.sac.actor.latent_pi, *self.sac.critic.q_networks):
            shrink_inputs(network[0].weight.data.T[: self.states.size], self.shrinkage)

    def finish(self, world: World) -> None:
        super().finish(world)
        self._copy_from_sac()

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.from_unit(self.value.policy.actor(states, deterministic=True))

    def sample(self, batch_size: int, env: None = None) -> Any:
        """A batch as SAC's replay buffer gives it, with actions in [-1, 1]."""
        real = round(self.real_share * batch_size)
        parts = self._real.sample(real), self.simulated.sample(batch_size - real)
        batch = Transitions(*map(torch.cat, zip(*parts, strict=True)))
        return require("stable_baselines3.common.type_aliases", "sb3").ReplayBufferSamples(
            observations=batch.states,
            actions=self.to_unit(batch.actions),
            next_observations=batch.next_states,
            dones=batch.terminated.float()[:, None],
            rewards=batch.rewards[:, None],
        )

    def _draw_actions(self, states: Tensor) -> Tensor:
        return self.from_unit(self.value.policy.actor(states))

    def _copy_from_sac(self) -> None:
        self.value.policy.load_state_dict(self.sac.policy.state_dict())
        self.log_temperature.copy_(self.sac.log_ent_coef.detach())

    def _make_sac(self, device: torch.device) -> Any:
        sb3 = require("stable_baselines3", "sb3")
        spaces_only: gymnasium.Env = gymnasium.Env()
        spaces_only.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, [self.states.size])
        spaces_only.action_space = gymnasium.spaces.Box(-1, 1, [self.actions.size])
        sac = sb3.SAC("MlpPolicy", spaces_only, buffer_size=1, device=device, **self.options)
        sac.set_logger(sb3.common.logger.Logger(None, []))
        return sac

"""Model-based policy optimisation (Janner et al., 2019) around Stable-Baselines3's SAC."""

from typing import Any

import gymnasium
import numpy as np
import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.dyna.networks import CriticValue
from vaml.errors import VamlError, check_positive, require
from vaml.models import World
from vaml.planners.base import Planner
from vaml.registry import register
from vaml.spaces import Codec


@register("planner", "sac")
class ModelSAC(Planner):
    """SAC under `Dyna`, in the world that the loop fits: `gradient_steps` for each model update.

    Rollouts last as long as the world can be trusted, and at most `length` steps. `refresh` counts
    model updates.
    """

    stateless = True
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
        self.length, self.refresh, self.gradient_steps = length, refresh, gradient_steps
        self.dyna_options: dict[str, Any] = {
            "rollouts": rollouts,
            "refresh": refresh * gradient_steps,
            "keep": keep,
            "real_share": real_share,
            "sparsity": sparsity,
        }
        self.options = {
            "gamma": gamma,
            "learning_rate": learning_rate,
            "batch_size": batch_size,
            "policy_kwargs": {"net_arch": [width, width]},
        }
        # A frozen copy of SAC's networks, which acts, drives the loss and is saved.
        self.value = CriticValue(self._make_sac(torch.device("cpu")).policy.requires_grad_(False))
        self.features = self.value.forward
        self.register_buffer("log_temperature", torch.zeros(1))
        self.dyna: Any = None

    def prepare(self, world: World, data: Transitions) -> None:
        from vaml.dyna.callback import Dyna  # Which needs the sb3 extra.

        if self.dyna is None:
            sac = self._make_sac(world.device)
            sac.policy.load_state_dict(self.value.policy.state_dict())
            sac.log_ent_coef.data.copy_(self.log_temperature)
            self.dyna = Dyna(world=world, **self.dyna_options)
            self.dyna.init_callback(sac)
        self.dyna.replay.real, self._updates = data, 0
        self.dyna.replay.length = max(1, min(self.length, int(world.horizon)))

    def update(self, world: World, batch: Transitions) -> None:
        if self._updates % self.refresh == 0:
            self._copy_from_sac()
        self._updates += 1
        self.dyna.train(self.gradient_steps)

    def finish(self, world: World) -> None:
        super().finish(world)
        self._copy_from_sac()

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.from_unit(self.value.policy.actor.get_action_dist_params(states)[0].tanh())

    def _copy_from_sac(self) -> None:
        self.value.policy.load_state_dict(self.dyna.model.policy.state_dict())
        self.log_temperature.copy_(self.dyna.model.log_ent_coef.detach())

    def _make_sac(self, device: torch.device) -> Any:
        sb3 = require("stable_baselines3", "sb3")
        spaces_only: gymnasium.Env = gymnasium.Env()
        spaces_only.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, [self.states.size])
        spaces_only.action_space = gymnasium.spaces.Box(self.actions.low, self.actions.high)
        sac = sb3.SAC("MlpPolicy", spaces_only, buffer_size=1, device=device, **self.options)
        sac.set_logger(sb3.common.logger.Logger(None, []))
        return sac

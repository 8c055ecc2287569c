"""What a planner does, and the exploration that most share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from vaml.data import Replay, Transitions
from vaml.errors import VamlError, check_discount
from vaml.models import World
from vaml.optimiser import adam, trainable
from vaml.planners.enumeration import Score
from vaml.planners.policies import Categorical, masked
from vaml.spaces import Codec, action_codec
from vaml.spaces.masks import nearest_allowed, permits

_ENDINGS = 5  # So many episodes show whether any terminate.


class Planner(nn.Module):
    """A round of training calls `prepare`, then `update` once per model update, then `finish`.

    A planner sees the model's states, which are latent if the world's encoder is.
    """

    compilable = False
    """Whether `update` only computes a loss from tensors, so that it can be compiled."""

    improves_online = False
    """Whether training episodes follow the latest policy closely, and so show how good it is."""

    stateless = False
    """Whether `act` depends on the states alone, so that it can be exported, and batched."""

    sums_whole_episodes = False
    """Whether it can plan with γ = 1."""

    ratio = 1.0
    """The updates for each real step that suit it, once data is no longer scarce."""

    value: Any
    """V, frozen, states `[..., D]` → `[..., 1]`; None if the planner has no value."""

    features: Any
    """The features that V is linear in, likewise: states `[..., D]` → `[..., F]`."""

    replay: Replay
    """The real steps in order, for a planner that needs whole episodes. The loop sets it."""

    low: Tensor
    high: Tensor
    noise: Tensor
    trained: Tensor

    def __init__(self, states: Codec, actions: Codec, gamma: float, epsilon: float = 0.1) -> None:
        super().__init__()
        action_codec(actions.space)
        check_discount(gamma, allow_one=self.sums_whole_episodes)
        self.states, self.actions, self.gamma, self.epsilon = states, actions, gamma, epsilon
        for name, bound in zip(["low", "high"], actions.bounds(), strict=True):
            self.register_buffer(name, bound, persistent=False)
        # Fixed draws for expectations when acting, so that a state always gets the same action.
        self.register_buffer("noise", antithetic(torch.randn(4, 1, states.size)))
        self.register_buffer("trained", torch.tensor(False))
        self.value = self.features = None
        self.learning_rate, self.collecting = 1e-3, False
        self._held, self._hold_for = self.low[None], 0

    def optimizer(self) -> torch.optim.Optimizer | None:
        """A new optimiser for the loss of `update`, if there are weights to train."""
        return adam(self, self.learning_rate) if trainable(self) else None

    def prepare(self, world: World, data: Transitions) -> None:
        """See all the data before a stretch of updates. `collecting` says if more will come."""

    def update(self, world: World, batch: Transitions) -> Tensor | None:
        """Take one step, and return a loss if the trainer should descend one."""
        return None

    def finish(self, world: World) -> None:
        """Plan in the model as the round's updates left it."""
        self.trained.fill_(True)

    def act(self, world: World, states: Tensor) -> Tensor:
        """The best actions `[N, A]` for states `[N, D]`."""
        raise NotImplementedError

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        """Likewise within action masks `[N, M]`. By default, the allowed ones nearest to `act`."""
        return nearest_allowed(allowed, self.act(world, states), self.actions)

    def act_noisily(self, world: World, states: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Likewise while collecting data."""
        return self.act_among(world, states, allowed)

    @property
    def guided(self) -> bool:
        """Whether the planner knows enough to guide the collection of data."""
        return bool(self.trained)

    @property
    def warming_up(self) -> bool:
        """Whether it has too few steps yet, so that further updates could only overfit."""
        return False

    @property
    def holds_actions(self) -> bool:
        """Whether a random action lasts for several steps, which reaches further than noise."""
        return True

    def describe(self) -> str:
        """What the user should know about the policy that training ended with, if anything."""
        return ""

    def reset(self) -> None:
        """Forget the episode."""
        self._hold_for = 0

    def explore(
        self, world: World, state: Tensor, rng: np.random.Generator, allowed: Tensor | None = None
    ) -> Tensor:
        """An action `[1, A]` for collecting data.

        With probability ε, and always until `guided`, it takes a random action. If it
        `holds_actions`, that lasts for a Zipf(2) number of steps.
        """
        if not self._hold_for and (not self.guided or rng.random() < self.epsilon):
            unit = torch.from_numpy(rng.uniform(-1, 1, (1, self.actions.size)))
            self._held = self.from_unit(unit.to(state))
            self._hold_for = min(rng.zipf(2), 50) if self.holds_actions else 1
        if not self._hold_for:
            return self.act_noisily(world, state, allowed)
        self._hold_for -= 1
        if allowed is not None and not permits(allowed, self._held, self.actions):
            luck = torch.from_numpy(rng.random(allowed.shape)).to(state)
            self._held = Categorical(self.actions).mode(masked(luck, allowed))
        return self._held

    def lifetime(self, world: World, data: Transitions) -> float:
        """The most that the discounts of one episode add up to."""
        if self.gamma < 1:
            return 1 / (1 - self.gamma)
        if data.truncated.sum() >= _ENDINGS and not data.terminated.any():
            raise VamlError(
                "gamma=1 needs episodes that terminate, and these only run out of time. If that "
                "is the task's true end, add env.time_left=true. Otherwise lower gamma."
            )
        return max(world.time_limit or 0, int(data.episodes.bincount().max()))

    def score(self, world: World, states: Tensor, noise: Tensor) -> Score:
        """Q at these states, by one backup of the value; `noise` is `[samples, B or 1, D]`."""
        return lambda actions: world.backup(self.value, states, actions, self.gamma, noise[:, None])

    def from_unit(self, unit: Tensor) -> Tensor:
        """The actions at points `[..., A]` of the cube [-1, 1]^A."""
        if self.actions.finite:
            return ((self.high + 1) * (unit + 1) / 2).floor().minimum(self.high)
        return torch.lerp(self.low, self.high, (unit + 1) / 2)

    def to_unit(self, actions: Tensor) -> Tensor:
        """The inverse of `from_unit`. A discrete action gets the centre of its cell."""
        if self.actions.finite:
            return (2 * actions + 1) / (self.high + 1) - 1
        return 2 * (actions - self.low) / (self.high - self.low).clamp(min=1e-12) - 1


def antithetic(noise: Tensor) -> Tensor:
    """Each draw beside its mirror image, which cancels the noise's first-order effect."""
    return torch.cat([noise, -noise])

"""Fitting a world in short bursts, while its data grows and its critic learns."""

from collections.abc import Mapping

import numpy as np
from torch import Tensor, nn

from vaml.data import Transitions
from vaml.data.checks import check_output
from vaml.errors import VamlError
from vaml.features import Features
from vaml.features.relevance import aim_lasso
from vaml.losses import Term, anchored
from vaml.losses.objective import Objective, check_finite
from vaml.models import World
from vaml.networks import aim_smoothing
from vaml.optimiser import adam

_LEARNING_RATE, _BATCH_SIZE = 3e-3, 128
_FIRST_UPDATES = 300  # The fewest that an untrained world gets.
_LONGEST_GAP = 1000  # Updates between calibrations.


class WorldFitter:
    """A term of the `loss` that has no features of its own reads the `critic`."""

    def __init__(
        self, world: World, critic: Features, loss: Term | Mapping[str, Term] | None = None
    ) -> None:
        self.world, self.critic = world, _Critic(critic)
        self.objective = Objective(world, loss or {"vaml": Term(anchored)}, self.critic)
        if any(term.length for term in self.objective.terms.values()):
            raise VamlError("Past versions of your critic are not kept. Use a Term without length.")
        self.objective.to(world.device)
        self.optimizer = adam(world, _LEARNING_RATE)
        self._updates = self._due = 0
        self._is_untrained = not world.calibrated

    @property
    def is_stale(self) -> bool:
        """Whether to `calibrate`: often at first, when each step can widen the data's range."""
        return self._updates >= self._due

    def calibrate(self, data: Transitions) -> None:
        world = self.world
        if world.encoder.latent:
            raise VamlError("A critic reads observations, so the world needs encoder=none.")
        aim_lasso(world, data, world.states, world.actions)
        if world.model.generalises:
            aim_smoothing(world, data.rows, _BATCH_SIZE)
        self.objective.prepare(world, world.calibrate(data), complete=False)
        values = self.critic.value(data.states[:2].clone().requires_grad_())
        check_output("For 2 states, a critic", values, (2, *getattr(values, "shape", ())[1:]))
        if world.states.continuous and not values.requires_grad:
            raise VamlError("No gradient passes through your critic. Leave out no_grad and detach.")
        self._due = self._updates + min(self._updates // 10, _LONGEST_GAP)

    def fit(self, data: Transitions, updates: int) -> dict[str, float]:
        """Updates whose learning rate falls, so that rollouts come from a settled world."""
        if updates < 0:
            raise VamlError(f"updates cannot be negative; got {updates}.")
        if updates and self._is_untrained:
            updates, self._is_untrained = max(updates, _FIRST_UPDATES), False
        losses: dict[str, Tensor] = {}
        for pace in np.linspace(1, 0.1, updates).tolist():
            total, losses = self.objective(self.world, data.sample(_BATCH_SIZE), self.critic)
            total.backward(inputs=self.optimizer.param_groups[0]["params"])
            self.optimizer.param_groups[0]["lr"] = pace * _LEARNING_RATE
            self.optimizer.step()
            self.optimizer.zero_grad()
        self._updates += updates
        check_finite(losses.items())
        return {name: loss.item() for name, loss in losses.items()}


class _Critic(nn.Module):
    """What an `Objective` reads from a planner."""

    def __init__(self, value: Features) -> None:
        super().__init__()
        self.value = self.features = value

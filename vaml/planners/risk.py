"""Planning for the mean of the worst share α of whole episodes' returns, their CVaR.

CVaR(G) = max_b b - E[(b - G)⁺] / α (Rockafellar and Uryasev, 2000). So an agent starts with the
best budget b, pays each reward off it, and at every step minimises the expected shortfall. That is
an ordinary task on the states (b, x), and each planner here solves it in its own way.
"""

from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.models import World
from vaml.planners.base import Planner

_MEAN_WEIGHT = 0.02  # Of the mean beside the CVaR: it decides once a shortfall is out of reach.


class RiskAverse(Planner):
    """Adds the budget to a `base` planner. It acts on rows (b, x), which `with_budgets` makes."""

    sums_whole_episodes = True  # The base has checked γ.
    budget: Tensor  # At an episode's start.
    limits: Tensor  # Beyond the least and the most that can be earned, all budgets act alike.

    def __init__(self, states: Any, base: Planner, cvar: float) -> None:
        super().__init__(states, base.actions, base.gamma)
        if not 0 < cvar <= 1:
            raise VamlError(f"cvar is a share of the episodes, in (0, 1] such as 0.1, not {cvar}.")
        self.base, self.cvar, self.stateless = base, cvar, base.stateless
        self.register_buffer("budget", torch.tensor(0.0))
        self.register_buffer("limits", torch.tensor([-1.0, 1.0]))

    def with_budgets(self, states: Tensor, earned: Tensor, discount: Tensor) -> Tensor:
        """Rows `[N, 1 + D]`, from the discounted rewards so far and the discount γᵗ, each `[N]`."""
        budgets = ((self.budget - earned) / discount.clamp(min=1e-12)).clamp(*self.limits)
        return torch.cat([budgets[:, None], states], -1)

    def budgets_at(self, places: Tensor | float) -> Tensor:
        """From the lower limit at 0 to the upper one at 1."""
        return self.limits[0] + places * self.limits.diff()

    def prepare(self, world: World, data: Transitions) -> None:
        steps = zip(data.rewards.flip(0).tolist(), data.ends.flip(0).tolist(), strict=True)
        to_go = list(
            accumulate(steps, lambda g, step: step[0] + self.gamma * g * (not step[1]), initial=0.0)
        )
        margin = (max(to_go) - min(to_go)) / 4 or 1.0
        self.limits.copy_(torch.tensor([min(to_go) - margin, max(to_go) + margin]))

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    def reset(self) -> None:
        self.base.reset()


def utility(budgets: Tensor, rewards: Tensor, cvar: float) -> Tensor:
    """What a reward takes off the shortfall. Over an episode these sum to b⁺ - (b - G)⁺."""
    return budgets.relu() - (budgets - rewards).relu() + _MEAN_WEIGHT * cvar * rewards

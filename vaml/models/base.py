"""What all transition models share."""

from collections.abc import Callable
from typing import Any

import torch
from gymnasium.spaces import Discrete
from torch import Tensor, nn
from torch.distributions import Distribution

from vaml.data import Transitions
from vaml.distributions import Finite, Product
from vaml.errors import check_positive
from vaml.spaces import Codec, observation_codec

Dynamics = Callable[[Tensor, Tensor], Any]
"""All that a loss needs of a model: states and actions → a `Distribution` of next states."""


class Model(nn.Module):
    """P(x' | x, a), for each member of an ensemble."""

    def __init__(self, states: Codec, actions: Codec, members: int) -> None:
        super().__init__()
        check_positive(members=members)
        observation_codec(states.space)  # Refuses a space past the size limits.
        self.states, self.actions, self.members = states, actions, members

    @property
    def generalises(self) -> bool:
        """Whether one state's or action's steps say anything about another's. A table's do not."""
        return True

    def calibrate(self, data: Transitions) -> None:
        """Adapt to the scale of the data."""

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        """Inputs `[B, D]` or `[members, B, D]` give the batch shape `[members, B]`.

        With one `member` chosen, inputs `[B, D]` give `[B]`.
        """
        raise NotImplementedError


class FactoredModel(Model):
    """A density for the continuous coordinates beside a softmax for each discrete part."""

    def __init__(self, states: Codec, actions: Codec, members: int) -> None:
        super().__init__(states, actions, members)
        self.discrete_parts = [Codec(Discrete(count)) for count in states.categories]

    def join(self, continuous: Distribution, logits: Tensor) -> Distribution:
        """The distribution of the whole state, given the discrete parts' logits side by side."""
        if not self.discrete_parts:
            return continuous
        parts = [continuous] if self.states.continuous else []
        for part, share in zip(
            self.discrete_parts, logits.split(self.states.categories, -1), strict=True
        ):
            parts.append(Finite(share, part, torch.arange(part.count).to(logits)[:, None]))
        return parts[0] if len(parts) == 1 else Product(parts)

    def changes(self, data: Transitions) -> Tensor:
        """x' - x on the continuous coordinates, `[N, C]`, leaving out terminal rows."""
        changes = (data.next_states - data.states)[:, : self.states.continuous]
        return changes if data.terminated.all() else changes[~data.terminated]

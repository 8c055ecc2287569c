"""Maximum likelihood."""

from typing import Any

from torch import Tensor

from vaml.data import Successors, Transitions
from vaml.features import Features
from vaml.losses.inputs import checked, predicted
from vaml.models import Dynamics
from vaml.registry import register


@register("loss", "likelihood")
def likelihood(
    model: Dynamics, batch: Transitions | Successors, features: Features | None = None
) -> Tensor:
    """-log p(x' | x, a), averaged over x' if its distribution is known. Features play no part."""
    batch = checked(model, batch)
    distribution: Any = predicted(model, batch)
    if isinstance(batch, Successors):
        return -(batch.distribution.probs * distribution.logits.log_softmax(-1)).sum(-1)
    return (-distribution.log_prob(batch.next_states)).masked_fill(batch.terminated, 0.0)

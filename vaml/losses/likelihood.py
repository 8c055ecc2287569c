"""Maximum likelihood."""

from typing import Any

from torch import Tensor

from vaml.data import Outcomes, Transitions
from vaml.features import Features
from vaml.losses.inputs import checked, predicted
from vaml.models import Transition
from vaml.registry import register


@register("loss", "likelihood")
def likelihood(
    model: Transition, batch: Transitions | Outcomes, features: Features | None = None
) -> Tensor:
    """-log p(x' | x, a), averaged over x' where its law is known. Features play no part."""
    batch = checked(model, batch)
    law: Any = predicted(model, batch)
    if isinstance(batch, Outcomes):
        return -(batch.law.probs * law.logits.log_softmax(-1)).sum(-1)
    return (-law.log_prob(batch.next_states)).masked_fill(batch.terminated, 0.0)

"""Losses for transition models: `loss(model, batch, features)` → `[members, B]`.

Terminal rows count as zero, since a model describes x' given that the episode goes on.
"""

from vaml.losses.anchored import anchored
from vaml.losses.likelihood import likelihood
from vaml.losses.multi_step import multi_step
from vaml.losses.suprema import box, outside
from vaml.losses.term import Term
from vaml.losses.vagram import vagram
from vaml.losses.value_aware import value_aware

__all__ = [
    "Term",
    "anchored",
    "box",
    "likelihood",
    "multi_step",
    "outside",
    "vagram",
    "value_aware",
]

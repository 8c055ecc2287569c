"""A transition model for finite states whose parts may be counts."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from vaml.data import Transitions
from vaml.distributions import Finite
from vaml.errors import VamlError, check_positive
from vaml.models.base import Model
from vaml.models.exponential import fits_table
from vaml.networks import MOST_COUNTS, Network
from vaml.registry import register
from vaml.spaces import Codec

_WEIGHT_DECAY = 0.7  # It forgets the noise that it fitted while steps were few.


@register("model", "counts")
class Counts(Model):
    """p(x' | x, a) = Σ_k w_k Π_j softmax(η_kj(x'_j) + δ_kj(x'_j - x_j)), normalised exactly.

    A network gives w, η and δ. Through δ, one step teaches it about the same change from every
    other count. The `components` let parts change together, as when a job moves between queues.
    """

    support: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        components: int = 4,
        width: int = 128,
        depth: int = 3,
        members: int = 1,
        sparsity: float = 4.0,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(states, actions, members)
        check_positive(components=components)
        if not states.finite:
            raise VamlError(f"Counts need finite states, not {states.space}. Use model=gaussian.")
        self.components = components if states.size > 1 else 1
        self.sizes = [1, *(3 * count - 1 for count in states.categories)]
        outputs = self.components * sum(self.sizes)
        self.network = Network(
            [states, actions], outputs, width, depth, members, sparsity, bfloat16
        )
        self.register_buffer("support", states.enumerate(), persistent=False)
        self.register_buffer("offsets", torch.randn(self.components, sum(self.sizes)) / 2)

    def calibrate(self, data: Transitions) -> None:
        self.network.calibrate(data.states, data.actions)

    def after_update(self, learning_rate: float) -> None:
        for weights in self.network.parameters():
            weights.mul_(1 - _WEIGHT_DECAY * learning_rate)

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        outputs = self.network(states, actions, member=member).unflatten(-1, (self.components, -1))
        weights, *parts = (outputs + self.offsets).split(self.sizes, -1)  # Offsets break ties.
        factors = []
        for logits, value, count in zip(
            parts, states.long().unbind(-1), self.states.categories, strict=True
        ):
            changes = torch.arange(count, device=value.device) - value[..., None, None]
            places = (changes + 2 * count - 1).expand(*logits.shape[:-1], -1)
            factors.append((logits[..., :count] + logits.gather(-1, places)).softmax(-1))
        joint = weights.softmax(-2)
        for factor in factors[:-1]:
            joint = (joint[..., None] * factor[..., None, :]).flatten(-2)
        probs = (joint.mT @ factors[-1]).flatten(-2)
        return Finite((probs + 1e-20).log(), self.states, self.support)


def suits_counts(states: Codec, actions: Codec) -> bool:
    """Whether a finite task has too many pairs to try each often, and its states may be counts.

    One part beside a few actions is likelier to be a list of ids, which a table learns sooner.
    """
    if not states.finite or states.count > 5000 or max(states.categories) > MOST_COUNTS:
        return False
    if not fits_table(states, actions):
        return True
    are_ids = states.size == 1 and actions.count <= 8
    return not are_ids and states.count * actions.count > 400

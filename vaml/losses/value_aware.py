"""The value-aware loss of Farahmand, Barreto and Nikovski (2017)."""

from torch import Tensor

from vaml.data import Successors, Transitions
from vaml.errors import VamlError
from vaml.features import Features, evaluate, expect, frozen
from vaml.losses.inputs import checked, predicted
from vaml.models import Dynamics
from vaml.registry import register


@register("loss", "value_aware")
def value_aware(
    model: Dynamics, batch: Transitions | Successors, features: Features, samples: int = 2
) -> Tensor:
    """|E_model φ(x') - φ(x')|², the paper's equation 9, or equation 7 for `Successors`.

    This is the worst squared error in E[V(x')] over values V = θ·φ with |θ| ≤ 1. With φ = V it is
    IterVAML, and with φ = several V, value equivalence. A sampled expectation has its variance
    subtracted; left in, it would reward the model for shrinking its spread.
    """
    check_samples(samples)
    batch = checked(model, batch)
    if isinstance(batch, Successors):
        target = expect(features, batch.distribution).mean
    else:
        target = evaluate(features, batch.next_states)
    if target.requires_grad:  # A live critic, which this loss must not train.
        features, target = frozen(features), target.detach()
    error = expect(features, predicted(model, batch), samples).squared_error(target)
    return error if isinstance(batch, Successors) else error.masked_fill(batch.terminated, 0.0)


def check_samples(samples: int) -> None:
    if samples < 2:
        raise VamlError(f"An unbiased loss needs samples ≥ 2, not {samples}.")

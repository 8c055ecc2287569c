"""Worst cases over other value classes. On single noisy draws both have the wrong minimiser."""

from collections.abc import Sequence

import torch
from torch import Tensor

from vaml.data import Successors
from vaml.errors import VamlError
from vaml.features import Features, evaluate, expect
from vaml.models import Dynamics
from vaml.registry import register

BOX_DRAWS = 8
"""The fewest draws that `box` accepts. Its bias falls as 1/√draws."""


@register("loss", "box")
def box(
    model: Dynamics,
    batch: Successors,
    features: Features,
    bounds: Tensor | Sequence[float] | float = 1.0,
) -> Tensor:
    """Σ_j bounds_j |E_model φ_j - E φ_j|: the worst error over V = v·φ, |v_j| ≤ bounds_j.

    This is the paper's equation 26.
    """
    _check_draws(batch, BOX_DRAWS, "box")
    error = _residual(model, batch, features)
    return (error.abs() * torch.as_tensor(bounds).to(error)).sum(-1)


@register("loss", "outside")
def outside(model: Dynamics, batch: Successors, features: Features) -> Tensor:
    """The paper's Appendix A: λ_max of the mean of e eᵀ, where e = E_model φ - E φ.

    Each e eᵀ is estimated from all pairs of distinct draws, which removes the environment's noise.
    Rows are the errors along the worst direction, so their mean is λ_max.
    """
    _check_draws(batch, 2, "outside")
    error = _residual(model, batch, features)
    with torch.no_grad():
        table, probs = (
            evaluate(features, batch.distribution.states).to(error),
            batch.distribution.probs,
        )
        means, weights = probs @ table, 1 / (batch.draws - 1)
        noise = table.T @ ((weights @ probs)[:, None] * table) - (weights * means.T) @ means
        worst = torch.linalg.eigh(error.mT @ error - noise).eigenvectors[..., -1]
        variance = (worst @ table.T).square() @ probs.T - (worst @ means.T).square()
    return (error * worst[:, None]).sum(-1).square() - weights * variance


def _residual(model: Dynamics, batch: Successors, features: Features) -> Tensor:
    target = expect(features, batch.distribution).mean.detach()
    return expect(features, model(batch.states, batch.actions)).mean - target


def _check_draws(batch: Successors, least: int, name: str) -> None:
    if not isinstance(batch, Successors) or batch.draws.min() < least:
        raise VamlError(
            f"The {name} loss needs known next-state distributions, or at least {least} draws "
            f"of each: pass Successors.repeated(data, codec, {least}). On single draws use the "
            "value_aware loss."
        )

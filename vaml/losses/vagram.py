"""The value-gradient weighted loss of Voelcker et al. (2022)."""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.features import Features
from vaml.losses.inputs import checked, predicted
from vaml.models import Dynamics
from vaml.registry import register


@register("loss", "vagram")
def vagram(model: Dynamics, batch: Transitions, value: Features, clip: float = 0.95) -> Tensor:
    """Σ_j (∂V/∂x'_j)² (E_model x'_j - x'_j)², which fits the mean and leaves the spread alone.

    Gradients are shortened to the batch's `clip` quantile, so that cliffs in V do not dominate.
    """
    batch = checked(model, batch)
    with torch.inference_mode(False), torch.enable_grad():
        next_states = batch.next_states.clone().requires_grad_()
        (slope,) = torch.autograd.grad(value(next_states).sum(), next_states)
    length = slope.norm(dim=-1, keepdim=True)
    slope = slope * (length.quantile(clip) / length.clamp(min=1e-20)).clamp(max=1)
    error = predicted(model, batch).mean - batch.next_states
    return (slope * error).square().sum(-1).masked_fill(batch.terminated, 0.0)

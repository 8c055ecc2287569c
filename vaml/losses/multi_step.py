"""The value-aware loss, on what follows several model steps later."""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import draw
from vaml.errors import check_positive
from vaml.features import Features, evaluate
from vaml.features.expectation import is_smooth
from vaml.losses.inputs import checked
from vaml.losses.value_aware import value_aware
from vaml.models import Model
from vaml.registry import register


@register("loss", "multi_step")
def multi_step(
    model: Model, batch: Transitions, features: Features, horizon: int = 3, samples: int = 2
) -> Tensor:
    """The mean over h < `horizon` of |E_model φ_h(x') - φ_h(x')|², `[members, B]`.

    φ_h(x') is φ after h more model steps from x', so an error counts by what it leads to. Those
    steps take the actions of random other rows. The actions that really followed had reacted to
    the noise in x', and replaying them would teach the model to undo that reaction.
    """
    check_positive(horizon=horizon)
    batch = checked(model, batch)
    device = batch.states.device
    actions = batch.actions[torch.randint(batch.rows, (horizon - 1, batch.rows), device=device)]
    noise = torch.randn(horizon - 1, *batch.states.shape, device=device)

    def ahead(states: Tensor) -> Tensor:
        """`[copies·B, D]` → `[copies·B, horizon·F]`; copies of a row meet the same luck."""
        path, copies = [states], len(states) // batch.rows
        for action, luck in zip(actions, noise, strict=True):
            path.append(draw(model(path[-1], action.repeat(copies, 1), 0), luck.repeat(copies, 1)))
        return evaluate(features, torch.stack(path, 1)).flatten(1)

    return value_aware(model, batch, _RowByRow(ahead, is_smooth(features)), samples) / horizon


class _RowByRow:
    """Features that differ from row to row, and so have no table over a finite space."""

    tabulable = False

    def __init__(self, features: Features, smooth: bool) -> None:
        self.features, self.smooth = features, smooth

    def __call__(self, states: Tensor) -> Tensor:
        return self.features(states)

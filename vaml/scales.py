"""The units in which networks see their inputs and give their outputs."""

import torch
from torch import Tensor, nn

_KNEE = 6.0  # This many units below the centre, a `Scale` starts to grow exponentially.
_DRIFT = 0.005


def spread(values: Tensor, fallback: float = 1.0, magnitude: Tensor | None = None) -> Tensor:
    """Standard deviations of `[N, D]`, or `fallback` where a column varies only by rounding."""
    deviation = (values - values.mean(0)).square().mean(0).sqrt()
    rounding = 1e-6 * (values if magnitude is None else magnitude).abs().mean(0)
    return deviation.where(deviation > rounding, fallback)


def upper_spread(values: Tensor) -> Tensor:
    """The upper quartile of `[N]`, and the root mean square distance of those above, `[2]`.

    Far lower values hardly count, so disasters do not hide the differences between good outcomes.
    Where none lies above the quartile, those below it are measured. The result is at least a
    fiftieth of the mean distance, or a solved task would be all about its rounding.
    """
    quartile = values.sort().values[3 * len(values) // 4]
    gaps = values - quartile
    counted = (gaps > 0).where((gaps > 0).any(), gaps < 0)
    unit = ((gaps * counted).square().sum() / counted.sum().clamp(min=1)).sqrt()
    return torch.stack([quartile, unit.maximum(0.02 * gaps.abs().mean())])


class Scale(nn.Module):
    """Turns a network's output o into a reward or a value: y = centre + unit·g(o).

    g(o) is o above zero and 6 sinh(o/6) below, so one network resolves both small differences
    near the best outcomes and losses a thousand times larger. Centre and unit drift towards the
    last `aim`, a little with each update, and the network keeps up.
    """

    current: Tensor  # [2]: centre and unit
    goal: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("current", torch.zeros(2))
        self.register_buffer("goal", torch.zeros(2))

    @property
    def centre(self) -> Tensor:
        return self.current[0]

    @property
    def unit(self) -> Tensor:
        return self.current[1]

    def aim(self, goal: Tensor) -> None:
        """Head for this centre and unit. With a unit of zero nothing is learned yet, so jump."""
        self.goal.copy_(goal)
        self.current.copy_(self.current.where(self.unit != 0, goal))

    def after_update(self, learning_rate: float) -> None:
        self.current.lerp_(self.goal, _DRIFT)

    def forward(self, outputs: Tensor) -> Tensor:
        # Networks start at o = 0, where a clamp passes no gradient. So o itself stays outside it.
        below = (outputs / _KNEE).clamp(-12, 0)
        return torch.addcmul(self.centre, outputs.add(below.sinh() - below, alpha=_KNEE), self.unit)

    def slope(self, outputs: Tensor) -> Tensor:
        """dy/do, without gradient: the size of an error that counts as one at these outputs."""
        return self.unit * (outputs.detach() / _KNEE).clamp(-12, 0).cosh()

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """((y - target) / slope)². No weight depends on a target, so y learns their mean."""
        slope = self.slope(outputs)
        return ((self(outputs) - targets) / slope.where(slope > 0, torch.inf)).square()

"""The neural Gaussian transition model."""

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional

from vaml.data import Transitions
from vaml.distributions import gaussian
from vaml.models.base import FactoredModel
from vaml.networks import Network
from vaml.registry import register
from vaml.scales import spread
from vaml.spaces import Codec, Latent

# Soft bounds on log(scale / spread of x' - x). An untrained model sits halfway, at 5%.
_LOG_SCALE_LOW, _LOG_SCALE_HIGH = -8.0, 2.0
# The scale follows the state slowly. Otherwise likelihood explains hard regions away as noise,
# and never learns their mean.
_LEVEL_GAIN = 0.03


@register("model", "gaussian")
class Gaussian(FactoredModel):
    """x' ~ N(x + μ(x, a), diag σ(x, a)²), with a categorical head for each discrete part.

    `layer_norm` normalises the mean as a latent encoder does its states, so that rollouts stay
    where those lie. That is the default on `Latent` states.
    """

    shift: Tensor
    unit: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        width: int = 128,
        depth: int = 3,
        members: int = 1,
        sparsity: float = 4.0,
        bfloat16: bool = False,
        layer_norm: bool | None = None,
    ) -> None:
        super().__init__(states, actions, members)
        self.layer_norm = isinstance(states.space, Latent) if layer_norm is None else layer_norm
        self.sizes = [states.continuous, states.continuous, sum(states.categories)]
        self.network = Network(
            [states, actions], sum(self.sizes), width, depth, members, sparsity, bfloat16
        )
        self.level = nn.Parameter(torch.zeros(members, states.continuous))
        self.register_buffer("shift", torch.zeros(states.continuous))
        self.register_buffer("unit", torch.ones(states.continuous))

    @torch.no_grad()
    def calibrate(self, data: Transitions) -> None:
        self.network.calibrate(data.states, data.actions)
        changes = self.changes(data)
        shift = changes.mean(0)
        unit = spread(changes, 1e-3, data.states[:, : self.states.continuous])
        if not self.network.untrained:  # Keep the mean and the usual scale as they are.
            self.network.rescale_outputs(self.unit / unit, (self.shift - shift) / unit)
            moved = (self.unit / unit).log() / (_LOG_SCALE_HIGH - _LOG_SCALE_LOW)
            self.level.copy_((self.level.sigmoid() + moved).logit(1e-3))
        self.shift.copy_(shift)
        self.unit.copy_(unit)

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        change, level, logits = self.network(states, actions, member=member).split(self.sizes, -1)
        mean = torch.addcmul(states[..., : self.states.continuous] + self.shift, change, self.unit)
        mean = functional.layer_norm(mean, mean.shape[-1:]) if self.layer_norm else mean
        usual = self.level[:, None] if member is None else self.level[member]
        level = usual.add(level, alpha=_LEVEL_GAIN)
        log_scale = level.sigmoid() * (_LOG_SCALE_HIGH - _LOG_SCALE_LOW) + _LOG_SCALE_LOW
        return self.join(gaussian(mean, log_scale.exp() * self.unit), logits)

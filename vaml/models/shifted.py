"""A transition model over windows of history."""

import torch
from torch import Tensor
from torch.distributions import Distribution

from vaml.data import Transitions
from vaml.distributions import Product, Shape
from vaml.errors import VamlError
from vaml.models.base import Model
from vaml.registry import register
from vaml.spaces import Codec, Window


@register("model", "shifted")
class Shifted(Model):
    """Moves a `Window` on by one step, and leaves only its new part to `model`.

    That may be any model, built as `Class(window.new, window.known_with_action)`.
    """

    def __init__(self, model: Model, observations: Codec, actions: Codec, history: int) -> None:
        window = Window(observations, actions, history)
        if history == 1 or model.states.space != window.new.space:
            raise VamlError("Build the inner model on window.new and window.known_with_action.")
        super().__init__(window.codec, actions, model.members)
        self.model, self.window = model, window

    def calibrate(self, data: Transitions) -> None:
        states, context = self._inputs(data.states, data.actions)
        next_states, _ = self._inputs(data.next_states, data.actions)
        self.model.calibrate(data._replace(states=states, actions=context, next_states=next_states))

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        distribution = self.model(*self._inputs(states, actions), member)
        parts = list(distribution.parts) if isinstance(distribution, Product) else [distribution]
        known = self.window.carried(states, actions).expand(*distribution.batch_shape, -1)
        parts.insert(bool(self.window.new.continuous), _Certain(known))
        return Product(parts)

    def _inputs(self, states: Tensor, actions: Tensor) -> tuple[Tensor, Tensor]:
        change, known, labels = states.split(self.window.sizes, -1)
        return torch.cat([change, labels], -1), torch.cat([known, actions], -1)


class _Certain(Distribution):
    """All the mass on `values` `[..., D]`. It adds nothing to a log-likelihood."""

    has_rsample = True

    def __init__(self, values: Tensor) -> None:
        super().__init__(values.shape[:-1], values.shape[-1:], validate_args=False)
        self.values = values

    @property
    def mean(self) -> Tensor:
        return self.values

    def log_prob(self, value: Tensor) -> Tensor:
        return self.icdf(value).new_zeros(self.icdf(value).shape[:-1])

    def icdf(self, value: Tensor) -> Tensor:
        return torch.broadcast_tensors(self.values, value)[0]

    def rsample(self, sample_shape: Shape = ()) -> Tensor:
        return self.values.expand(self._extended_shape(sample_shape))

"""The one multilayer perceptron behind every model, head, value and policy."""

from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.affine import affine
from vaml.errors import check_positive
from vaml.spaces import Codec


def spread(values: Tensor, fallback: float = 1.0, magnitude: Tensor | None = None) -> Tensor:
    """Standard deviations of `[N, D]`, or `fallback` where a column varies only by rounding."""
    deviation = (values - values.mean(0)).square().mean(0).sqrt()
    rounding = 1e-6 * (values if magnitude is None else magnitude).abs().mean(0)
    return deviation.where(deviation > rounding, fallback)


def shrink_inputs(weights: Tensor, amount: float | Tensor) -> None:
    """A proximal group-lasso step, in place, on each input's weights `[..., inputs, width]`.

    It is weaker below 32 inputs: there is little to weed out, and much to lose in an input that
    rarely matters.
    """
    norms = weights.norm(dim=-1, keepdim=True).clamp_(min=1e-12)
    strength = amount * min(1, weights.shape[-2] / 32)
    weights.mul_((1 - norms.reciprocal_() * strength).relu_())


def borrow(module: nn.Module, **others: object) -> None:
    """Set attributes that do not become submodules: their owners train, move and save them."""
    vars(module).update(others)


class Network(nn.Module):
    """A SiLU network over rows of one or more codecs.

    Continuous inputs are standardised and discrete ones embedded. With `members`, inputs
    `[B, D]` or `[members, B, D]` give `[members, B, outputs]`, in one batched product per layer.
    Without, or with one `member` chosen, inputs `[..., D]` give `[..., outputs]`.

    The last layer starts at zero. `sparsity` is the strength of `shrink`. `bfloat16` applies to
    the layers between the first and the last, so that states keep their precision.
    """

    centre: Tensor
    scale: Tensor
    offsets: Tensor

    def __init__(
        self,
        codecs: Sequence[Codec],
        outputs: int,
        width: int = 64,
        depth: int = 2,
        members: int | None = None,
        sparsity: float = 0.0,
        bfloat16: bool = False,
    ) -> None:
        super().__init__()
        check_positive(width=width, depth=depth, members=1 if members is None else members)
        self.codecs, self.members = codecs, members
        self.reduced_precision = bfloat16
        self.sparsity = sparsity
        continuous = sum(codec.continuous for codec in codecs)
        categories = [count for codec in codecs for count in codec.categories]
        self.register_buffer("centre", torch.zeros(continuous))
        self.register_buffer("scale", torch.ones(continuous))
        offsets = torch.tensor([0, *accumulate(categories)][:-1], dtype=torch.long)
        self.register_buffer("offsets", offsets, persistent=False)

        def uniform(rows: int, columns: int, fan_in: float) -> nn.Parameter:
            shape = (rows, columns) if members is None else (members, rows, columns)
            return nn.Parameter(torch.empty(shape).uniform_(-1, 1) * fan_in**-0.5)

        inputs = continuous + len(categories)
        self.first = uniform(continuous + sum(categories), width, inputs)
        self.first_bias = uniform(1, width, inputs)
        self.last = uniform(width, outputs, torch.inf)
        self.last_bias = uniform(1, outputs, torch.inf)
        self.middle = [(f"weight{i}", f"bias{i}") for i in range(1, depth)]
        for weight, bias in self.middle:
            self.register_parameter(weight, uniform(width, width, width))
            self.register_parameter(bias, uniform(1, width, width))

    def calibrate(self, *inputs: Tensor) -> None:
        """Standardise continuous inputs as in this data, each `[N, D]`."""
        values = self._continuous(inputs)
        self.centre.copy_(values.mean(0))
        self.scale.copy_(spread(values))

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return self.output(self.hidden(*inputs, member=member), member)

    def hidden(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        """The last hidden layer."""
        first, bias = _of(self.first, member), _of(self.first_bias, member)
        values = (self._continuous(inputs) - self.centre) / self.scale
        if len(self.offsets):
            hidden = affine(values, first[..., : len(self.centre), :], bias)
            embedded = self._embed(inputs, first[..., len(self.centre) :, :])
            hidden = functional.silu(hidden + embedded)
        else:
            hidden = affine(values, first, bias, silu=True)
        for names in self.middle:
            weight, bias = (_of(getattr(self, name), member) for name in names)
            if self.reduced_precision:
                hidden, weight, bias = hidden.bfloat16(), weight.bfloat16(), bias.bfloat16()
            hidden = affine(hidden, weight, bias, silu=True)
        return hidden.to(first.dtype) if self.reduced_precision else hidden

    def output(self, hidden: Tensor, member: int | None = None) -> Tensor:
        return affine(hidden, _of(self.last, member), _of(self.last_bias, member))

    def shrink(self, rate: float | Tensor) -> None:
        """Weed out those of the first codec's continuous inputs that the output does not need."""
        shrink_inputs(self.first.data[..., : self.codecs[0].continuous, :], rate * self.sparsity)

    def _continuous(self, inputs: Sequence[Tensor]) -> Tensor:
        parts = [
            rows[..., : codec.continuous] if codec.categories else rows
            for codec, rows in zip(self.codecs, inputs, strict=True)
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts, -1)

    def _embed(self, inputs: Sequence[Tensor], table: Tensor) -> Tensor:
        pairs = zip(self.codecs, inputs, strict=True)
        index = torch.cat([rows[..., codec.continuous :] for codec, rows in pairs], -1).long()
        index = index + self.offsets
        if table.ndim == 3:
            shifts = torch.arange(len(table), device=index.device) * table.shape[1]
            index, table = index + shifts[:, None, None], table.flatten(0, 1)
        return functional.embedding(index, table).sum(-2)


def _of(parameter: Tensor, member: int | None) -> Tensor:
    return parameter if member is None else parameter[member]

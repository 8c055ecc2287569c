"""The one multilayer perceptron behind every model, head, value and policy."""

import copy
from collections.abc import Sequence
from itertools import accumulate

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.affine import affine
from vaml.errors import check_limit, check_positive
from vaml.scales import spread
from vaml.spaces import Codec

_MOST_WEIGHTS = 200_000_000
_EVIDENCE, _ENOUGH = 1.5, 100
MOST_COUNTS = 256  # A discrete part with more values than this is taken for a list of ids.


def shrink_inputs(weights: Tensor, amounts: Tensor | float) -> None:
    """A group-lasso step, in place, on each input's weights `[..., inputs, width]`."""
    norms = weights.norm(dim=-1).clamp_(min=1e-12)
    weights.mul_((1 - amounts / norms).relu_()[..., None])


def straighten(rows: Tensor, amount: float) -> None:
    """Likewise on how far each of a discrete part's embeddings lies from the line through all."""
    places = torch.linspace(-1, 1, rows.shape[-2]).to(rows)[:, None]
    places /= places.norm()
    line = rows.mean(-2, keepdim=True) + places * (places * rows).sum(-2, keepdim=True)
    shrink_inputs(rows.sub_(line), amount)
    rows.add_(line)


class Network(nn.Module):
    """A SiLU network over rows of one or more codecs.

    Continuous inputs are standardised and discrete ones embedded. With `members`, inputs
    `[B, D]` or `[members, B, D]` give `[members, B, outputs]`, in one batched product per layer.
    Without, or with one `member` chosen, inputs `[..., D]` give `[..., outputs]`.

    The last layer starts at zero. `sparsity` is the strength of a group lasso on the first codec's
    continuous inputs, each by its `suspicion`. `layer_norm` comes before each activation, and
    bounds the output far from the data. `bfloat16` applies to the layers between the first and the
    last, so that states keep their precision.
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
        layer_norm: bool = False,
    ) -> None:
        super().__init__()
        check_positive(width=width, depth=depth, members=1 if members is None else members)
        self.codecs, self.members = codecs, members
        self.reduced_precision = bfloat16
        self.sparsity, self.layer_norm = sparsity, layer_norm
        self.suspicion: Tensor | None = None
        self.smoothing: list[tuple[slice, float]] = []  # Rows of `first`, and the lasso's strength.
        continuous = sum(codec.continuous for codec in codecs)
        categories = [count for codec in codecs for count in codec.categories]
        rows = continuous + sum(categories) + (depth - 1) * width + outputs
        weights, remedy = rows * width * (members or 1), "Lower its width, depth or members."
        check_limit("The number of a network's weights", weights, _MOST_WEIGHTS, remedy)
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

    @property
    def untrained(self) -> bool:
        return not (self.last.any() or self.last_bias.any())

    @torch.no_grad()
    def calibrate(self, *inputs: Tensor, keep: bool = True) -> None:
        """Standardise continuous inputs as in this data, each `[N, D]`.

        With `keep`, a trained network's first layer makes up for it, and no output changes.
        """
        values = self._continuous(inputs)
        centre, scale = values.mean(0), spread(values)
        if keep and not self.untrained:
            weights = self.first[..., : len(centre), :]
            self.first_bias.add_(((centre - self.centre) / self.scale)[None] @ weights)
            weights *= (scale / self.scale)[:, None]
        self.centre.copy_(centre)
        self.scale.copy_(scale)

    @torch.no_grad()
    def rescale_outputs(self, factor: Tensor, offset: Tensor) -> None:
        """Make the leading outputs y into factor·y + offset, each `[K]`."""
        self.last[..., : len(factor)] *= factor
        self.last_bias[..., : len(factor)].mul_(factor).add_(offset)

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        return self.output(self.hidden(*inputs, member=member), member)

    def hidden(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        """The last hidden layer."""
        first, bias = _of(self.first, member), _of(self.first_bias, member)
        values = (self._continuous(inputs) - self.centre) / self.scale
        if len(self.offsets):
            hidden = affine(values, first[..., : len(self.centre), :], bias)
            embedded = self._embed(inputs, first[..., len(self.centre) :, :])
            hidden = self._activate(hidden + embedded)
        else:
            hidden = self._layer(values, first, bias)
        for names in self.middle:
            weight, bias = (_of(getattr(self, name), member) for name in names)
            if self.reduced_precision:
                hidden, weight, bias = hidden.bfloat16(), weight.bfloat16(), bias.bfloat16()
            hidden = self._layer(hidden, weight, bias)
        return hidden.to(first.dtype) if self.reduced_precision else hidden

    def output(self, hidden: Tensor, member: int | None = None) -> Tensor:
        return affine(hidden, _of(self.last, member), _of(self.last_bias, member))

    def after_update(self, learning_rate: float) -> None:
        if self.sparsity and self.suspicion is not None:
            weights = self.first[..., : self.codecs[0].continuous, :]
            shrink_inputs(weights, learning_rate * self.sparsity * self.suspicion)
        for rows, strength in self.smoothing:
            straighten(self.first[..., rows, :], learning_rate * strength)

    def _layer(self, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        if self.layer_norm:
            return self._activate(affine(inputs, weight, bias))
        return affine(inputs, weight, bias, silu=True)

    def _activate(self, hidden: Tensor) -> Tensor:
        if self.layer_norm:
            hidden = functional.layer_norm(hidden, hidden.shape[-1:])
        return functional.silu(hidden)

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


class Averaged(nn.Module):
    """A network that learns, `online`, beside a frozen running `average` of its weights."""

    def __init__(self, network: Network, rate: float) -> None:
        super().__init__()
        self.online, self.rate = network, rate
        self.average = copy.deepcopy(network).requires_grad_(False)
        self.average.sparsity = 0.0
        self._pairs = list(zip(self.average.parameters(), network.parameters(), strict=True))

    def calibrate(self, *inputs: Tensor) -> None:
        self.online.calibrate(*inputs)
        self.average.calibrate(*inputs)

    def after_update(self, learning_rate: float) -> None:
        for average, weights in self._pairs:
            average.lerp_(weights, self.rate)


@torch.no_grad()
def aim_smoothing(module: nn.Module, steps: int, batch_size: int) -> None:
    """Have every network treat a discrete part's values as counts, unless the data objects.

    Their embeddings start near a line, and a lasso pulls them towards one. Under Adam it yields to
    a gradient of `_EVIDENCE` standard errors over all `steps`, so labels, and counts that are
    special, get embeddings of their own. It fades where values have too few steps to show that.
    """
    for network in module.modules():
        if isinstance(network, Network) and network.first.requires_grad:
            is_new, network.smoothing = not network.smoothing and network.untrained, []
            strength = _EVIDENCE * (network.first.shape[-1] * batch_size / steps) ** 0.5
            end = len(network.centre)
            for count in (count for codec in network.codecs for count in codec.categories):
                rows, end = slice(end, end + count), end + count
                if not 3 < count <= MOST_COUNTS:
                    continue
                network.smoothing.append((rows, strength * min(1, steps / count / _ENOUGH) ** 2))
                if is_new:
                    embeddings = network.first[..., rows, :]
                    places = torch.linspace(-2, 2, count).to(embeddings)[:, None]
                    embeddings.lerp_(places * embeddings[..., :1, :], 0.8)


def indicators(rows: Tensor, codec: Codec) -> Tensor:
    """Rows `[N, size]` with each discrete part one-hot."""
    values, labels = rows.tensor_split([codec.continuous], -1)
    parts = map(functional.one_hot, labels.long().unbind(-1), codec.categories, strict=True)
    return torch.cat([values, *parts], -1)


def _of(parameter: Tensor, member: int | None) -> Tensor:
    return parameter if member is None else parameter[member]

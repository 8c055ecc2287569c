"""Conditional exponential families: p(x' | x, a) ∝ exp(η(x, a)·ψ(x'))."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.distributions import Distribution
from torch.nn import functional

from vaml.data import Transitions
from vaml.distributions import Finite, Piecewise
from vaml.errors import VamlError, check_positive
from vaml.features import Aggregation, FeatureMap
from vaml.models.base import FactoredModel, Model
from vaml.networks import Network
from vaml.registry import register
from vaml.scales import spread
from vaml.spaces import Codec

TABLE_LIMIT = 4_000_000
"""The most entries, states × actions × states, that a default keeps in a table."""


def fits_table(states: Codec, actions: Codec, limit: int = TABLE_LIMIT) -> bool:
    return states.finite and actions.finite and states.count**2 * actions.count <= limit


@register("model", "exponential")
def exponential(
    states: Codec,
    actions: Codec,
    inputs: FeatureMap | None = None,
    cells: int | None = None,
    rank: int | None = None,
    basis: int = 16,
    bins: int = 64,
    **network: Any,
) -> Model:
    """The family that suits the space: a table, a low-rank network, or densities over a basis."""
    many_parts = states.size > 1 and states.count > 5000 and not (cells or rank)
    if not states.finite or many_parts:
        if cells or rank:
            raise VamlError(f"cells and rank need a finite space to enumerate, not {states.space}.")
        return BasisDensity(states, actions, inputs, basis, bins, **network)
    if inputs is None and rank is None and fits_table(states, actions):
        inputs = Aggregation(states)
    elif cells is None and rank is None and states.count > 1000:
        rank = 32
    statistics = None if cells is None else Aggregation(states, cells)
    return FiniteExponential(states, actions, inputs, statistics, rank, **network)


class LinearParameters(nn.Module):
    """η(x, a) = gain · Wᵀ(φ(x) ⊗ e(a)): e is one-hot for finite actions, and (1, a) for a Box.

    Adam moves a weight by about its learning rate, whatever the gradient. The gain lets these
    few weights keep pace with a network that shares the optimiser; by default it is larger for
    indicators, of which only one is on at a time.
    """

    def __init__(
        self,
        features: FeatureMap,
        actions: Codec,
        outputs: int,
        members: int,
        gain: float | None = None,
    ) -> None:
        super().__init__()
        self.features, self.actions = features, actions
        self.gain = gain or (3.0 if features.smooth else 30.0)
        self.blocks = actions.count if actions.finite else 1 + actions.size
        self.weight = nn.Parameter(torch.zeros(members, features.size * self.blocks, outputs))

    @property
    def untrained(self) -> bool:
        return not self.weight.any()

    def calibrate(self, states: Tensor, actions: Tensor) -> None:
        if self.untrained:  # Later, moving the features would move what was learned.
            self.features.calibrate(states)

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Tensor:
        weight = self.weight if member is None else self.weight[member]
        if isinstance(self.features, Aggregation) and self.actions.finite:
            cells = self.features.cells[self.features.states.index(states)]
            rows = cells * self.blocks + self.actions.index(actions)
            if member is None:
                rows = rows + weight.shape[1] * torch.arange(len(weight)).to(rows)[:, None]
            return self.gain * functional.embedding(rows, weight.flatten(0, -2))
        if self.actions.finite:
            blocks = functional.one_hot(self.actions.index(actions), self.blocks).to(weight)
        else:
            blocks = functional.pad(actions, (1, 0), value=1.0)
        products = self.features(states)[..., None] * blocks[..., None, :]
        return self.gain * products.flatten(-2).to(weight) @ weight


@register("model", "finite_exponential")
class FiniteExponential(Model):
    """The family on a finite space, normalised exactly, in memory batch × states.

    η is linear in the features `inputs`, or comes from a network. ψ indicates the cells of
    `statistics`, or is a learned embedding of size `rank`, or by default indicates each state.
    """

    support: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        inputs: FeatureMap | None = None,
        statistics: Aggregation | None = None,
        rank: int | None = None,
        width: int = 128,
        depth: int = 3,
        members: int = 1,
        sparsity: float = 4.0,
        bfloat16: bool = False,
        gain: float | None = None,
    ) -> None:
        super().__init__(states, actions, members)
        if not states.finite:
            raise VamlError(f"{states.space} is not finite. Use BasisDensity.")
        if statistics is not None and rank is not None:
            raise VamlError("Choose aggregated statistics (cells) or low-rank ones, not both.")
        self.statistics = statistics
        self.embedding = None
        size = states.count if statistics is None else statistics.size
        if rank is not None:
            check_positive(rank=rank)
            size, self.embedding = rank, nn.Parameter(torch.randn(rank, states.count) / rank**0.5)
        self.natural = (
            Network([states, actions], size, width, depth, members, sparsity, bfloat16)
            if inputs is None
            else LinearParameters(inputs, actions, size, members, gain)
        )
        self.register_buffer("support", states.enumerate(), persistent=False)

    @property
    def generalises(self) -> bool:
        return not isinstance(getattr(self.natural, "features", None), Aggregation)

    def calibrate(self, data: Transitions) -> None:
        self.natural.calibrate(data.states, data.actions)

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        logits = self.natural(states, actions, member=member)
        if self.embedding is not None:
            logits = logits @ self.embedding
        elif self.statistics is not None:
            logits = logits[..., self.statistics.cells]
        return Finite(logits, self.states, self.support)


@register("model", "basis_density")
class BasisDensity(FactoredModel):
    """The family on continuous states: each coordinate of x' - x has a density of its own.

    ψ is `basis` Gaussian bumps over the range of the data. The midpoint rule on `bins` bins gives
    the normaliser, and the density is constant on each bin, so the rule is exact.
    """

    low: Tensor
    width: Tensor
    statistics: Tensor

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        inputs: FeatureMap | None = None,
        basis: int = 16,
        bins: int = 64,
        width: int = 128,
        depth: int = 3,
        members: int = 1,
        sparsity: float = 4.0,
        bfloat16: bool = False,
    ) -> None:
        super().__init__(states, actions, members)
        if basis < 2 or bins < 4:
            raise VamlError(f"Use basis ≥ 2 and bins ≥ 4, not {basis} and {bins}.")
        self.sizes = [states.continuous * basis, sum(states.categories)]
        self.natural = (
            Network([states, actions], sum(self.sizes), width, depth, members, sparsity, bfloat16)
            if inputs is None
            else LinearParameters(inputs, actions, sum(self.sizes), members)
        )
        distance = torch.arange(basis)[:, None] - torch.linspace(0, basis - 1, bins)
        self.register_buffer("statistics", (-0.5 * distance.square()).exp(), persistent=False)
        self.register_buffer("low", torch.full([states.continuous], -1.0))
        self.register_buffer("width", torch.full([states.continuous], 2 / bins))

    def calibrate(self, data: Transitions) -> None:
        self.natural.calibrate(data.states, data.actions)
        changes = self.changes(data)
        margin = 0.25 * spread(changes, 1e-3, data.states[:, : self.states.continuous])
        least, most, bins = changes.amin(0), changes.amax(0), self.statistics.shape[1]
        # Once trained, a coordinate's bins move only if the data has outgrown them.
        moves = (least < self.low) | (most > self.low + bins * self.width) | self.natural.untrained
        self.low.copy_((least - margin).where(moves, self.low))
        self.width.copy_(((most - least + 2 * margin) / bins).where(moves, self.width))

    def forward(self, states: Tensor, actions: Tensor, member: int | None = None) -> Distribution:
        natural, logits = self.natural(states, actions, member=member).split(self.sizes, -1)
        natural = natural.unflatten(-1, (self.states.continuous, len(self.statistics)))
        low = states[..., : self.states.continuous] + self.low
        return self.join(Piecewise(natural @ self.statistics, low, self.width), logits)

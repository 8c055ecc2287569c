"""Linear models for the coordinates that chance mostly moves, such as a price or the weather.

A network fits their noise, and a simulation then adds those errors up.
"""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.networks import indicators
from vaml.scales import spread
from vaml.spaces import Codec

_ROWS, _MOST_INPUTS, _CURVES = 30_000, 64, 96
_SELDOM, _MOST_EXPLAINED = 0.05, 0.5


class Trends:
    """x' - x = slopes · (x, a, 1) + noise, for the coordinates that it `covers`.

    Those are continuous, it leaves over half the variance of their change, and curved functions
    explain no more. It also covers a switch that something outside the log throws: a number or a
    label that seldom changes, and does so whatever the others are. That has no slopes.
    """

    def __init__(self, data: Transitions, states: Codec, actions: Codec) -> None:
        self.codecs, count = (states, actions), states.size
        data = data.take(~data.terminated).take(slice(None, None, 1 + data.rows // _ROWS))
        changes = (data.next_states - data.states).double()
        self.covers = torch.zeros(count, dtype=torch.bool, device=changes.device)
        size = sum(codec.continuous + sum(codec.categories) for codec in self.codecs)
        if not states.continuous or size > _MOST_INPUTS or data.rows < 4 * (size + _CURVES):
            return
        inputs = self._inputs(data.states, data.actions)
        self.centre, self.scale = inputs.mean(0), spread(inputs)
        design = self._design(data.states, data.actions).double()
        directions = torch.randn(size + 1, _CURVES).to(design) * 1.5 / size**0.5
        curved = torch.cat([design, (design @ directions).cos()], -1)
        self.slopes, left = _regress(design, changes)
        is_noisy = left > (1 - _MOST_EXPLAINED) * data.rows * changes.var(0)
        self.covers = is_noisy & ~_explains(curved, design, changes)

        self.covers[states.continuous :] = False
        is_switch = (changes != 0).sum(0) < _SELDOM * data.rows
        owners = torch.repeat_interleave(
            torch.tensor([1] * states.continuous + [*states.categories])
        )
        for column in (is_switch & changes.any(0)).nonzero()[:, 0].tolist():
            jumps = torch.stack([changes[:, column], changes[:, column] != 0], -1)
            own = design[:, [*(owners == column).nonzero()[:, 0].tolist(), -1]]
            is_led = _explains(design, own, jumps) | _explains(curved, own, jumps)
            is_switch[column] = ~is_led.any()
        self.covers |= is_switch
        self.slopes = (self.slopes * ~is_switch).to(data.states)
        self.noise = ((left / data.rows).sqrt() * ~is_switch).to(data.states)
        self._root = torch.linalg.cholesky(torch.linalg.inv(_gram(design))).to(data.states)
        self._drawn = {1: self.slopes[None]}

    def __call__(self, states: Tensor, actions: Tensor, members: int) -> Tensor:
        """Mean changes `[members, N, D]`. Several members have slopes from the posterior."""
        if members not in self._drawn:
            errors = self._root @ torch.randn(members, *self.slopes.shape).to(self.slopes)
            self._drawn[members] = self.slopes + (errors - errors.mean(0)) * self.noise
        return self._design(states, actions) @ self._drawn[members]

    def _inputs(self, states: Tensor, actions: Tensor) -> Tensor:
        return torch.cat(list(map(indicators, (states, actions), self.codecs, strict=True)), -1)

    def _design(self, states: Tensor, actions: Tensor) -> Tensor:
        inputs = (self._inputs(states, actions) - self.centre) / self.scale
        return torch.cat([inputs, torch.ones_like(inputs[..., :1])], -1)


def _gram(design: Tensor) -> Tensor:
    return design.T @ design + torch.eye(design.shape[1]).to(design)


def _regress(design: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Ridge slopes, and the residual sums of squares."""
    slopes = torch.linalg.solve(_gram(design), design.T @ targets)
    return slopes, (targets - design @ slopes).square().sum(0)


def _explains(larger: Tensor, smaller: Tensor, targets: Tensor) -> Tensor:
    """Whether the larger design fits each target better than chance would, by a χ² test."""
    before, after = (_regress(design, targets)[1] for design in (smaller, larger))
    extra = larger.shape[1] - smaller.shape[1]
    return (len(targets) - extra) * (before - after) > (extra + 4 * (2 * extra) ** 0.5) * after

"""Value functions in the role of features."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from vaml.errors import check_positive
from vaml.features.expectation import Features, evaluate
from vaml.networks import borrow


class History(nn.Module):
    """A value function beside its own past versions: `[..., D]` → `[..., length]`."""

    current: nn.Module

    def __init__(self, value: nn.Module, length: int = 4) -> None:
        super().__init__()
        check_positive(length=length)
        borrow(self, current=value)
        self.past = nn.ModuleList(copy.deepcopy(value) for _ in range(length - 1))
        self.requires_grad_(False)

    def remember(self) -> None:
        """Keep the value as it is now, and drop the oldest version."""
        versions = [*self.past, self.current]
        for older, newer in zip(self.past, versions[1:], strict=True):
            older.load_state_dict(newer.state_dict())

    def forward(self, states: Tensor) -> Tensor:
        return torch.cat([evaluate(value, states) for value in (*self.past, self.current)], -1)


class frozen:
    """The same function, passing gradients to its input but none to its own parameters."""

    def __init__(self, features: Features) -> None:
        self.features = features

    def __call__(self, states: Tensor) -> Tensor:
        return _InputGradient.apply(self.features, states)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.features, name)


class _InputGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, features: Features, states: Tensor) -> Tensor:
        with torch.enable_grad():
            ctx.states = states.detach().requires_grad_()
            ctx.values = features(ctx.states)
        return ctx.values.detach()

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[None, Tensor | None]:
        return None, torch.autograd.grad(ctx.values, ctx.states, gradients, allow_unused=True)[0]

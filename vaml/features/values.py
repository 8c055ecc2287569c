"""Value functions in the role of features."""

import copy
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn

from vaml.errors import check_positive
from vaml.features.expectation import Features, evaluate


class History(nn.Module):
    """The last versions of a value function, `length` of them with the present one."""

    def __init__(self, value: nn.Module, length: int = 4) -> None:
        super().__init__()
        check_positive(length=length)
        self.past = nn.ModuleList(copy.deepcopy(value) for _ in range(length - 1))
        self.requires_grad_(False)

    def remember(self, value: nn.Module) -> None:
        """Keep the value as it is now, and drop the oldest version."""
        for older, newer in pairwise([*self.past, value]):
            older.load_state_dict(newer.state_dict())

    def forward(self, value: Features, states: Tensor) -> Tensor:
        """The past versions beside the present one: `[..., D]` → `[..., length]`."""
        return torch.cat([evaluate(version, states) for version in (*self.past, value)], -1)


def weights_behind(values: Tensor) -> list[Tensor]:
    """The leaves that would get a gradient from `values`, wherever their function keeps them."""
    waiting: list[Any] = [values.grad_fn]
    nodes = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in nodes:
            nodes.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in nodes if hasattr(node, "variable")]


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

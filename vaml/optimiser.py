"""The optimiser of worlds and planners, and what follows each of its steps."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def adam(module: nn.Module, learning_rate: float) -> torch.optim.Optimizer:
    """AdamW. After each step, every submodule with `after_update(learning_rate)` has it called.

    That is where networks shrink their inputs, scales drift and running averages follow. A
    submodule with a `pace` learns at that multiple of the learning rate.
    """
    paces: dict[nn.Parameter, Any] = {
        p: part.pace for part in module.modules() if hasattr(part, "pace") for p in trainable(part)
    }
    groups: dict[float, list[nn.Parameter]] = {1.0: []}
    for parameter in trainable(module):
        groups.setdefault(paces.get(parameter, 1.0), []).append(parameter)
    rates = [{"params": weights, "lr": pace * learning_rate} for pace, weights in groups.items()]
    optimizer = torch.optim.AdamW(
        rates, learning_rate, (0.9, 0.99), eps=1e-12, weight_decay=0.01, fused=True
    )
    hooks = [getattr(part, "after_update", None) for part in module.modules()]

    @torch.no_grad()
    def after_step(optimizer: torch.optim.Optimizer, *_: object) -> None:
        for hook in filter(None, hooks):
            hook(optimizer.param_groups[0]["lr"])

    optimizer.register_step_post_hook(after_step)
    return optimizer


def trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


@contextmanager
def held_fixed(parameters: Iterable[Tensor]) -> Iterator[None]:
    """What is computed inside passes gradients through these weights, but none to them."""
    for parameter in (parameters := list(parameters)):
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)

"""max_a Q(x, a), for discrete and for continuous actions."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vaml.networks import Network
from vaml.spaces import Codec

Score = Callable[[Tensor], Tensor]
"""Q at a batch of states: candidate actions `[K, B, A]` → `[K, B]`."""


class Best(NamedTuple):
    values: Tensor  # [B]
    loss: Tensor | None = None  # For a maximiser that learns.


class Enumeration(nn.Module):
    """Tries every action. Past `limit` combinations it sweeps one part at a time instead.

    It always acts greedily, but values a state as if a share `tremble` of actions were random.
    Without that, all safe states of a balancing task tie, and errors decide where the agent drifts.
    """

    every: Tensor

    def __init__(self, actions: Codec, tremble: float = 0.0, limit: int = 128) -> None:
        super().__init__()
        self.sweeps = actions.count > limit and actions.size > 1
        self.counts, self.tremble = actions.categories, tremble
        every = torch.zeros(1, actions.size) if self.sweeps else actions.enumerate()
        self.register_buffer("every", every, persistent=False)

    def act(self, score: Score, states: Tensor) -> Tensor:
        return self._search(score, states)[0]

    def maximise(self, score: Score, states: Tensor) -> Best:
        return Best(self._search(score, states)[1])

    @torch.no_grad()
    def _search(self, score: Score, states: Tensor) -> tuple[Tensor, Tensor]:
        def best_of(candidates: Tensor) -> tuple[Tensor, Tensor]:
            scores = score(candidates)
            values, index = scores.max(0)
            values = values.lerp(scores.mean(0), self.tremble)
            return candidates.take_along_dim(index[None, :, None], 0)[0], values

        actions, values = best_of(self.every[:, None].expand(-1, len(states), -1))
        for part, count in list(enumerate(self.counts)) * (2 if self.sweeps else 0):
            candidates = actions.repeat(count, 1, 1)
            candidates[..., part] = torch.arange(count).to(actions)[:, None]
            actions, values = best_of(candidates)
        return actions, values


class Actor(nn.Module):
    """A policy network that climbs ∂Q/∂a, which the model supplies.

    It values a state as if actions had `noise`, in half-ranges, for the reason in `Enumeration`.
    """

    def __init__(self, network: Network, from_unit: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.network, self.from_unit = network, from_unit
        self.noise = 0.0

    def act(self, score: Score, states: Tensor) -> Tensor:
        return self.from_unit(self.network(states).clamp(-1, 1))

    def maximise(self, score: Score, states: Tensor) -> Best:
        """Q at the policy's actions, and the loss of regressing it on a step uphill.

        The target stays near the bounds, so a policy that has reached one can still leave it.
        """
        proposal = self.network(states)
        unit = proposal.detach().clamp(-1, 1).requires_grad_()
        values = score(self.from_unit(unit)[None])[0]
        (slope,) = torch.autograd.grad(values.sum(), unit)
        if self.noise:
            with torch.no_grad():
                shaken = unit.add(torch.randn_like(unit), alpha=self.noise).clamp(-1, 1)
                values = score(self.from_unit(shaken)[None])[0]
        step = slope / slope.abs().mean().clamp(min=1e-20)
        target = (proposal.detach() + 0.3 * step.clamp(-3, 3)).clamp(-1.5, 1.5)
        return Best(values.detach(), (proposal - target).square().mean())

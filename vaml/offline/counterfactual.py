"""Logged episodes, played again with other actions and the same luck.

A model supplies only the difference that the new actions make:

    x̃' = x' + μ(x̃, ã) - μ(x, a).

So the logged actions give back the logged episode, real disturbances and their tails carry over,
and the model's errors largely cancel. A discrete coordinate keeps its quantile. Once a logged
episode is over, the model draws the noise (Buesing et al., 2019, counterfactual policy search).
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributions import Distribution

from vaml.data import Transitions
from vaml.distributions import Finite, Product, draw
from vaml.models import World
from vaml.offline.log import Log


class Luck(NamedTuple):
    """What chance added to logged steps, as each member sees it, `[members, ..., D]`."""

    noise: Tensor  # Standard normal, for `draw`.
    residual: Tensor


@torch.no_grad()
def luck_of(world: World, log: Log, steps: Transitions, logged: Tensor) -> Luck:
    """That of `steps` `[N]` where they are `logged` and have a next state, and else fresh noise."""
    output = world.model(steps.states, steps.actions)
    known = (logged & ~steps.terminated)[:, None]
    noise = _noise_behind(output, steps.next_states).where(known, torch.randn_like(steps.states))
    residual = (steps.next_states - draw(output, noise)).where(known, 0.0)
    residual[..., world.states.continuous :] = 0
    if (trends := log.trends).covers.any():
        expected = steps.states + trends(steps.states, steps.actions, len(noise))
        unexplained = (steps.next_states - expected).where(known, noise * trends.noise)
        residual = unexplained.where(trends.covers, residual)
    return Luck(noise, residual)


def move(
    world: World, log: Log, states: Tensor, actions: Tensor, luck: Luck
) -> tuple[Tensor, Distribution]:
    """The next states `[members, C·N, D]` of C copies of the N steps, and their distribution."""
    output, copies = world.model(states, actions), states.shape[1] // luck.noise.shape[1]
    noise, residual = (part.repeat(1, copies, 1) for part in luck)
    following = draw(output, noise)
    if (trends := log.trends).covers.any():
        following = (states + trends(states, actions, len(noise))).where(trends.covers, following)
    # Far outside the log a model means nothing, and its numbers may overflow.
    low, high = world.low.maximum(log.low - log.width), world.high.minimum(log.high + log.width)
    return (following + residual).clamp(low.minimum(log.low), high.maximum(log.high)), output


def quantile_of(probs: Tensor, index: Tensor) -> Tensor:
    """A random one `[...]` of the quantiles at which `probs` `[..., K]` gives this outcome."""
    index = index.expand(probs.shape[:-1])[..., None]
    above, own = (part.gather(-1, index)[..., 0] for part in (probs.cumsum(-1), probs))
    return above - own * torch.rand(own.shape[-1:], device=own.device)


def _noise_behind(output: Distribution, states: Tensor) -> Tensor:
    """Noise from which `draw` gives the discrete parts of `states`, and the centre of the rest."""
    if isinstance(output, Product):
        return torch.cat(
            list(map(_noise_behind, output.parts, output.split(states), strict=True)), -1
        )
    noise = states.new_zeros(*output.batch_shape, states.shape[-1])
    if isinstance(output, Finite):
        level = quantile_of(output.probs, output.codec.index(states))
        noise[..., 0] = torch.special.ndtri(level.clamp(1e-7, 1 - 1e-7))
    return noise

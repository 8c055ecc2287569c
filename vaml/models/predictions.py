"""A world's predictions in the environment's own spaces, NumPy in and out.

A world with a history takes sequences, `[N, T, ...]`, oldest first: each observation with the
action that was taken at it. A sequence shorter than the history is an episode's beginning.
"""

from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from vaml.data.arrays import leaves, map_arrays
from vaml.distributions import draw, typical
from vaml.errors import VamlError
from vaml.features import Features, evaluate
from vaml.models.memory import Memory

if TYPE_CHECKING:
    from vaml.models.world import World

_ROWS = 512


def predict(world: World, observations: Any, actions: Any) -> Any:
    """Next observations: the mean, or the mode of discrete parts."""

    def centre(states: Tensor, actions: Tensor) -> Tensor:
        return world.encoder.decode(typical(world.model(states, actions), over_members=True))

    return world.observations.decode(_in_chunks(world, centre, observations, actions))


def sample(world: World, observations: Any, actions: Any, seed: int | None = None) -> Any:
    """One draw of the next observation for each row."""
    generator = torch.Generator(world.device)
    generator.manual_seed(generator.seed() if seed is None else seed)

    def one_draw(states: Tensor, actions: Tensor) -> Tensor:
        return world.encoder.decode(world.step(states, actions, generator).next_states)

    return world.observations.decode(_in_chunks(world, one_draw, observations, actions))


def uncertainty(
    world: World, observations: Any, actions: Any, value: Features | None = None
) -> Any:
    """The standard deviation of each row's prediction, `[N]`, over noise and members.

    It is that of `value(x')` if given, or else the root of the coordinates' summed variances.
    """
    shape = (64, world.model.members, 1, world.states.size)
    noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(world.device)

    def deviation(states: Tensor, actions: Tensor) -> Tensor:
        draws = draw(world.model(states, actions), (noise - noise.mean(0)) / noise.std(0))
        values = evaluate(world.encoder.decode if value is None else value, draws)
        return values.flatten(0, 1).var(0).sum(-1).sqrt()

    return _in_chunks(world, deviation, observations, actions).numpy(force=True)


@torch.no_grad()
def _in_chunks(
    world: World, compute: Callable[[Tensor, Tensor], Tensor], observations: Any, actions: Any
) -> Tensor:
    if world.window.length > 1:
        observed, taken = _windows(world, observations, actions)
    else:
        observed, taken = world.observations.encode(observations), world.actions.encode(actions)
    if len(observed) != len(taken):
        raise VamlError(f"Got {len(observed)} observations but {len(taken)} actions.")
    chunks = (rows.to(world.device).split(_ROWS) for rows in (observed, taken))
    return torch.cat([compute(world.encoder(x), a) for x, a in zip(*chunks, strict=True)])


def _windows(world: World, observations: Any, actions: Any) -> tuple[Tensor, Tensor]:
    """The window at the end of each sequence, and the action taken there."""
    batches, memory = map_arrays(np.asarray, (observations, actions)), Memory()
    try:
        ((_, length),) = {array.shape[:2] for array in leaves(batches)}
        for step in range(length)[-world.window.length :]:
            seen, taken = map_arrays(itemgetter((slice(None), step)), batches)
            rows = memory.observe(world.window, world.observations.encode(seen))
            memory.note(last := world.actions.encode(taken))
    except ValueError as error:
        raise VamlError(
            f"This world has a history of {world.window.length}, so give observations and actions "
            f"as sequences of equal length, [N, T, ...], oldest first. ({error})"
        ) from error
    return rows, last

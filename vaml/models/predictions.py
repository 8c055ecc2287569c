"""A world's predictions in the environment's own spaces, NumPy in and out."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from vaml.distributions import draw, typical
from vaml.errors import VamlError
from vaml.features import Features, evaluate

if TYPE_CHECKING:
    from vaml.models.world import World

_ROWS = 512


def predict(world: "World", observations: Any, actions: Any) -> Any:
    """Next observations: the mean, or the mode of discrete parts."""

    def centre(states: Tensor, actions: Tensor) -> Tensor:
        return world.encoder.decode(typical(world.model(states, actions), over_members=True))

    return world.observations.decode(_in_chunks(world, centre, observations, actions))


def sample(world: "World", observations: Any, actions: Any, seed: int | None = None) -> Any:
    """One draw of the next observation for each row."""
    generator = torch.Generator(world.device)
    generator.manual_seed(generator.seed() if seed is None else seed)

    def one_draw(states: Tensor, actions: Tensor) -> Tensor:
        return world.encoder.decode(world.step(states, actions, generator).next_states)

    return world.observations.decode(_in_chunks(world, one_draw, observations, actions))


def uncertainty(
    world: "World", observations: Any, actions: Any, value: Features | None = None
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
    world: "World", compute: Callable[[Tensor, Tensor], Tensor], observations: Any, actions: Any
) -> Tensor:
    observed, taken = world.observations.encode(observations), world.actions.encode(actions)
    if len(observed) != len(taken):
        raise VamlError(f"Got {len(observed)} observations but {len(taken)} actions.")
    chunks = (rows.to(world.device).split(_ROWS) for rows in (observed, taken))
    return torch.cat([compute(world.encoder(x), a) for x, a in zip(*chunks, strict=True)])

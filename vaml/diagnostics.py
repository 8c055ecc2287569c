"""How good a world is on episodes that it was not trained on."""

from collections.abc import Iterator
from itertools import islice, takewhile
from typing import NamedTuple

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import draw, typical
from vaml.features import Features, expect
from vaml.models import World
from vaml.scales import spread

TOLERANCE = 0.25
"""Simulated rewards count as accurate while their error is below this share of their spread."""

_ROWS, _ROLLOUTS, _COPIES, _DRAWS = 1024, 256, 4, 19
_STANDARD_ERRORS, _EXCUSES = 2.5, 20


class Diagnosis(NamedTuple):
    scalars: dict[str, float]
    fit: list[float]  # For each coordinate, from 0 (no better than a constant) to 1 (exact).
    rollout_errors: list[float]  # Of the reward after 1, 2, … steps, as a share of its spread.


@torch.no_grad()
def diagnose(
    world: World, data: Transitions, value: Features | None = None, has_rewards: bool = True
) -> Diagnosis:
    """One-step and many-step accuracy. The scalars are:

    - `reward_error`: the root mean squared error of the mean reward;
    - `log_likelihood`: the mean of log p(x' | x, a) under the ensemble's mixture;
    - `value_error`: the root mean squared error of E[V(x')], the environment's noise included;
    - `coverage`, `value_coverage`: how often x' and V(x') fall in the model's central 80%.

    With a latent encoder x' is the latent state, while `fit` goes through the decoder. Rewards
    are compared only if both the world and the data have them.
    """
    generator = torch.Generator(world.device).manual_seed(0)
    data, has_rewards = world.checked(data).to(world.device), has_rewards and world.has_rewards
    steps = max(100, 2 * int(world.horizon)) if has_rewards else 0
    errors = list(islice(rollout_errors(world, data), steps))
    rows = _spaced(torch.arange(data.rows), _ROWS)
    observed = data.take(rows)
    batch = world.encoder.transitions(observed)
    outcome = world.outcome(batch.states, batch.actions, batch.next_states)
    scalars = {"reward_error": _rms(outcome.mean_reward - batch.rewards)} if has_rewards else {}
    observed, batch = observed.take(~batch.terminated), batch.take(~batch.terminated)
    if not batch.rows:
        return Diagnosis({name: float(x) for name, x in scalars.items()}, [], errors)

    distribution, members = world.model(batch.states, batch.actions), world.model.members
    mixture = distribution.log_prob(batch.next_states).logsumexp(0) - torch.tensor(members).log()
    shape = (_DRAWS, members, *batch.states.shape)
    noise = torch.randn(shape, generator=generator, device=world.device)
    turns = torch.arange(_DRAWS)
    draws = torch.stack(
        [
            draw(distribution, share)[turn % members]
            for turn, share in zip(turns, noise, strict=True)
        ]
    )
    scalars["log_likelihood"] = mixture.mean()
    scalars["coverage"] = _coverage(draws, batch.next_states, generator)
    if value is not None:
        real = value(batch.next_states).view(batch.rows, -1)
        expected = expect(value, distribution, noise=torch.cat([noise[:4], -noise[:4]])).mean.mean(
            0
        )
        simulated = torch.stack([value(states).view_as(real) for states in draws])
        scalars["value_error"] = _rms(expected - real)
        scalars["value_coverage"] = _coverage(simulated, real, generator)
    fit = _fit(world, observed, world.encoder.decode(typical(distribution, over_members=True)))
    return Diagnosis({name: float(x) for name, x in scalars.items()}, fit.tolist(), errors)


@torch.no_grad()
def rollout_errors(world: World, data: Transitions) -> Iterator[float]:
    """The reward's error along simulations that replay real actions, as a share of its spread.

    Each real stretch is simulated several times, and only the error beyond the simulations' own
    noise counts. But no continuous state comes up twice, so there a model's error can pass for
    noise, which therefore excuses only 20 steps. A terminated episode pays zero from then on, so
    ending too early or too late is an error.
    """
    generator = torch.Generator(world.device).manual_seed(0)
    everywhere = torch.arange(data.rows, device=world.device)
    rows = torch.cat(
        [_spaced(part, _ROLLOUTS // 2) for part in (everywhere[data.starts], everywhere)]
    )
    ends, unit = data.ends, spread(data.rewards, fallback=0.0)
    unit = unit.where(unit > 0, data.rewards.abs().max()).clamp(min=1e-12)
    states = world.encoder(data.states[rows]).repeat(_COPIES, 1)
    alive, known = (torch.ones_like(rows, dtype=torch.bool) for _ in range(2))
    simulating, excused = alive.repeat(_COPIES, 1), 0
    for _ in range(world.time_limit or 1000):
        if not alive.any():
            return
        step = world.step(states, data.actions[rows].repeat(_COPIES, 1), generator)
        simulated = step.rewards.view_as(simulating).where(simulating, 0.0)
        real, counted = data.rewards[rows].where(alive, 0.0), known & (alive | simulating.any(0))
        simulated, real = simulated[:, counted] / unit, real[counted] / unit
        whole = _rms(simulated - real)
        excused += not (whole <= TOLERANCE or world.states.finite)
        error = _beyond_noise(simulated, real) if excused <= _EXCUSES else whole
        yield float(error.nan_to_num(1e6))
        known &= ~(alive & ends[rows] & ~data.terminated[rows])
        alive &= ~ends[rows]
        simulating &= ~step.terminated.view_as(simulating)
        states, rows = step.next_states, rows + alive


def measure_horizon(world: World, held_out: Transitions) -> int:
    """Set and return `world.horizon`: for how many steps rewards stay accurate, at least one.

    A finite task that is accurate until every episode has terminated gets its whole time limit.
    """
    if not world.has_rewards:
        return 0
    data = world.checked(held_out).to(world.device)
    accurate = len(list(takewhile(lambda error: error <= TOLERANCE, rollout_errors(world, data))))
    all_end = data.terminated.any() and not data.truncated[:-1].any()
    if world.states.finite and all_end and accurate >= data.episodes.bincount().max():
        accurate = world.time_limit or accurate
    return int(world.horizon.fill_(max(accurate, 1)))


def _beyond_noise(draws: Tensor, real: Tensor) -> Tensor:
    """The root of |mean (E draw - real)² - Var draw|, for `draws` `[copies, N]` and `real` `[N]`.

    That is zero if the real values are distributed as the draws, and the root mean squared error if
    the draws agree. What chance can explain is taken off; one draw in the real values' place shows
    it.
    """

    def excess(draws: Tensor, real: Tensor) -> Tensor:
        return (draws.mean(0) - real).square() - (1 + 1 / len(draws)) * draws.var(0)

    chance = _STANDARD_ERRORS * excess(draws[1:], draws[0]).norm() / len(real)
    return (excess(draws, real).mean().abs() - chance).relu().sqrt()


def _fit(world: World, batch: Transitions, predicted: Tensor) -> Tensor:
    """R² of continuous coordinates over a constant change or value; accuracy of discrete ones."""
    continuous = world.observations.continuous
    before, after = world.window.newest(batch.states), world.window.newest(batch.next_states)
    error = predicted - after
    unexplained = error.square().mean(0) / spread(after - before).minimum(spread(after)) ** 2
    right = (error[:, continuous:] == 0).float().mean(0)
    return torch.cat([1 - unexplained[:continuous].clamp(max=1), right])


def _coverage(draws: Tensor, real: Tensor, generator: torch.Generator) -> Tensor:
    """How often the real value's rank among the draws is in the middle 80%; ties rank at random."""
    luck = torch.rand(real.shape, generator=generator, device=real.device)
    rank = ((draws < real).sum(0) + luck * (1 + (draws == real).sum(0))) / (len(draws) + 1)
    return ((rank - 0.5).abs() < 0.4).float().mean()


def _spaced(rows: Tensor, most: int) -> Tensor:
    return rows[:: -(-len(rows) // most)]


def _rms(errors: Tensor) -> Tensor:
    return errors.square().mean().sqrt()

"""Models that no policy was trained on, and the returns that they expect of one."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import draw_index
from vaml.models import Gaussian, World
from vaml.models.heads import Outcome
from vaml.networks import Network
from vaml.offline.counterfactual import luck_of, move, quantile_of
from vaml.offline.log import Log, bootstrap_weights
from vaml.spaces import Codec

Policy = Callable[[Tensor], Tensor]
"""States `[members, N, D]` → actions `[members, N, A]`."""

_WIDTH, _ROWS = 64, 20_000


class Played(NamedTuple):
    """One simulated step of N episodes for each member. Columns are `[members, N, ...]`."""

    steps: Transitions
    alive: Tensor  # Whether the episode got this far.


class Judges(World):
    """A world whose members each have their own dynamics, reward and termination.

    They learn by likelihood, each on its own bootstrap of the episodes.
    """

    weights: Tensor

    def __init__(self, states: Codec, actions: Codec, members: int) -> None:
        super().__init__(Gaussian(states, actions, _WIDTH, members=members))
        self.heads.network = Network([states, actions], 3, _WIDTH, members=members, sparsity=4.0)
        del self.origins
        self.register_buffer("weights", bootstrap_weights(members))

    def prepare(self, data: Transitions) -> None:
        self.model.calibrate(data)
        self.heads.calibrate(data)

    def loss(self, log: Log, rows: Tensor, batch: Transitions) -> Tensor:
        surprise = -self.model(batch.states, batch.actions).log_prob(batch.next_states)
        ended = batch.terminated.expand_as(surprise)
        outcomes = self.heads.loss(batch._replace(terminated=ended))
        losses = surprise.masked_fill(ended, 0.0) + outcomes
        return (losses * log.bootstrap(self.weights, rows)).mean()

    @torch.no_grad()
    def fit_reward_noise(self, log: Log, updates: int) -> None:
        """From then on, the size and shape of a reward's noise follow the state and the action."""
        data = log.sample.take(slice(None, None, 1 + log.sample.rows // _ROWS))
        outcome = Outcome(*(part.mean(0) for part in self.heads(data.states, data.actions)))
        self.reward_density.fit(data, torch.zeros_like(data.states), outcome, updates)

    @torch.no_grad()
    def play(
        self, log: Log, policy: Policy, states: Tensor, rows: Tensor, horizon: int
    ) -> Iterator[Played]:
        """Episodes under `policy` from `states` `[C·N, D]`, with the luck of the log's own.

        Those go on from `rows` `[N]`. A row of -1 stands for no logged episode.
        """
        copies, left = len(states) // len(rows), log.left[rows] * (rows >= 0)
        states, rows = states.expand(self.model.members, -1, -1), rows.clamp(min=0)
        alive = torch.ones(states.shape[:-1], dtype=torch.bool, device=log.device)
        for step in range(horizon):
            real, logged, actions = log.take(rows + step), step < left, policy(states)
            following, _ = move(self, log, states, actions, luck_of(self, log, real, logged))
            seen, outcome = self.heads(real.states, real.actions), self.heads(states, actions)

            chances = torch.stack([seen.continuation, 1 - seen.continuation], -1)
            ending = quantile_of(chances, real.terminated.long())
            ending = ending.where(logged, torch.rand_like(real.rewards)).repeat(1, copies)
            ended = ending >= outcome.continuation.where(outcome.continuation < 1, torch.inf)

            residual = real.rewards - _mean_reward(seen, real.terminated)
            level = self._noise_level(real, residual.mean(0))
            level = level.where(logged, torch.rand_like(level))
            residual = residual - self._noise(real.states, real.actions, real.terminated, level)
            alike = logged.repeat(copies) & (ended == real.terminated.repeat(copies))
            noise = self._noise(states, actions, ended, level.repeat(copies))
            rewards = _mean_reward(outcome, ended) + noise + residual.repeat(1, copies) * alike

            yield Played(Transitions(states, actions, rewards, following, ended, ~alive), alive)
            states, alive = following, alive & ~ended
            if not alive.any():
                return

    def _noises(self, states: Tensor, actions: Tensor, ended: Tensor) -> tuple[Tensor, Tensor]:
        """The values `[..., K]` that a reward's noise can take, and their probabilities."""
        zero = torch.zeros_like(ended, dtype=states.dtype)
        given = states, actions, torch.zeros_like(states), ended, Outcome(zero, zero, zero)
        values, log_probs = self.reward_density(*given)
        return values - (values * log_probs.exp()).sum(-1, keepdim=True), log_probs.exp()

    def _noise(self, states: Tensor, actions: Tensor, ended: Tensor, level: Tensor) -> Tensor:
        values, probs = self._noises(states, actions, ended)
        return values.gather(-1, draw_index(probs, level)[..., None])[..., 0]

    def _noise_level(self, real: Transitions, residual: Tensor) -> Tensor:
        """The quantile of each logged reward's noise."""
        values, probs = self._noises(real.states, real.actions, real.terminated)
        gaps = (values - residual[:, None]).abs()
        nearest = gaps <= gaps.amin(-1, keepdim=True)  # Atoms may repeat.
        index = draw_index(probs * nearest + 1e-20 * nearest, torch.rand_like(residual))
        return quantile_of(probs, index)


def discounted(played: Iterator[Played], gamma: float) -> Tensor:
    """The returns `[members, N]`."""
    terms = (gamma**t * steps.rewards.where(alive, 0.0) for t, (steps, alive) in enumerate(played))
    return sum(terms, torch.tensor(0.0))


def _mean_reward(outcome: Outcome, ended: Tensor) -> Tensor:
    return outcome.final_reward.where(ended, outcome.reward)

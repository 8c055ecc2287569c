"""A log as whole episodes of states."""

import math

import torch
from torch import Tensor

from vaml.data import Replay, Transitions
from vaml.models.encoders import Encoder
from vaml.offline.trends import Trends
from vaml.scales import spread
from vaml.spaces import Codec

ENOUGH_EPISODES = 10  # Fewer say too little about how episodes vary.
_UNITS, _LONGEST, _MARGIN = 4096, 1000, 0.05


class Log:
    """The steps of a replay, between the encoder's states. `sample` holds evenly spaced ones."""

    def __init__(
        self, replay: Replay, encoder: Encoder, actions: Codec, sample: Transitions
    ) -> None:
        self.replay, self.encoder, self.sample = replay, encoder, sample
        self.device, self.rows = sample.states.device, len(replay)
        self.terminated, truncated = replay.flags.to(self.device).unbind(-1)
        ends, order = self.terminated | truncated, torch.arange(self.rows, device=self.device)
        ends[-1] = True
        self.episodes = ends.roll(1).cumsum(0) - 1
        self.first, self.last = order[ends.roll(1)], order[ends]
        self.left = self.last[self.episodes] - order + 1  # Steps in each row's episode from it on.
        self.ages = order - self.first[self.episodes]
        reached = torch.cat([sample.states, sample.next_states[~sample.terminated]])
        self.low, self.high = reached.aminmax(dim=0)
        self.width = (self.high - self.low).maximum(1e-6 * self.high.abs()).clamp(min=1e-12)
        self.reward_unit = spread(sample.rewards)
        self.trends = Trends(sample, encoder.states, actions)
        # Units are resampled whole: episodes, or pieces of those that hold much of the log.
        self._units = ((self.ages % max(self.rows // 40, 1) == 0).cumsum(0) - 1) % _UNITS

    @torch.no_grad()
    def take(self, rows: Tensor) -> Transitions:
        """The steps at `rows`. Any beyond the end repeat the last."""
        steps = self.replay.take(rows.clamp(max=self.rows - 1).cpu())
        return self.encoder.transitions(steps.to(self.device))

    def draw(self, count: int) -> Tensor:
        return torch.randint(self.rows, [count], device=self.device)

    def bootstrap(self, weights: Tensor, rows: Tensor) -> Tensor:
        """Each member's weights `[members, B]` for rows, from its `bootstrap_weights`."""
        return weights[:, self._units[rows]]

    def beyond(self, states: Tensor) -> Tensor:
        """How far states `[..., D]` lie outside the logged ranges, in widths of those, `[...]`."""
        excess = (self.low - states).maximum(states - self.high) / self.width
        return (excess - _MARGIN).relu().sum(-1)

    def horizon(self, gamma: float, time_limit: int | None, rest: float) -> int:
        """The steps that a return adds up: to the time limit, or until the discount is `rest`.

        Without a recorded limit, it is the longest episode's length if that one was truncated.
        """
        lengths = self.last - self.first + 1
        if time_limit is None and not self.terminated[self.last[lengths == lengths.max()]].all():
            time_limit = int(lengths.max())
        if gamma == 1:
            few = len(self.first) < ENOUGH_EPISODES
            return min(time_limit or max(_LONGEST, int(lengths.max())), _LONGEST if few else 10**5)
        fading = math.ceil(math.log(rest) / math.log(gamma)) if gamma else 1
        return min(time_limit or fading, fading)

    def starts(self, gamma: float, most: int) -> Tensor:
        """The rows that begin episodes, at most `most`.

        Where episodes are few, each begins anew whenever its discount has fallen to about a tenth.
        """
        rows = self.first
        if len(rows) < ENOUGH_EPISODES:
            spacing = round(2 / (1 - gamma)) if gamma < 1 else _LONGEST
            rows = (self.ages % spacing == 0).nonzero()[:, 0]
        return rows[torch.linspace(0, len(rows) - 1, min(most, len(rows))).long()]

    def returns(self, starts: Tensor, gamma: float, horizon: int) -> Tensor:
        """The discounted rewards that were logged from each start, `[N]`."""
        total, left = torch.zeros(len(starts), device=self.device), self.left[starts]
        for step in range(min(horizon, int(left.max()))):
            total += gamma**step * self.take(starts + step).rewards * (step < left)
        return total


def bootstrap_weights(members: int) -> Tensor:
    """The Bayesian bootstrap's: an exponential weight for each member and unit of a log."""
    return torch.empty(members, _UNITS).exponential_()

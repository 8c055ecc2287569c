"""Fresh judges for a verdict: networks, or for a small finite task the logged steps themselves."""

from collections.abc import Iterator

import torch
from torch import Tensor, nn

from vaml.features.relevance import aim_lasso
from vaml.networks import aim_smoothing
from vaml.offline.clone import Clone
from vaml.offline.judges import Judges, Played, Policy
from vaml.offline.log import Log
from vaml.optimiser import adam
from vaml.spaces import Codec

_BATCH, _LEARNING_RATE, _ROWS = 128, 8e-3, 4096
_UNHEARD_OF = 0.002  # A discrete action that the clone finds less likely than this.


class NetworkPanel(nn.Module):
    """`Judges` and a `Clone`, trained on the log and on nothing else."""

    members, least_episodes = 5, 1  # Replays of one start would have the same luck.

    def __init__(self, log: Log, states: Codec, actions: Codec, updates: int) -> None:
        super().__init__()
        self.log, self.actions = log, actions
        self.judges, self.clone = Judges(states, actions, self.members), Clone(states, actions)
        self.judges.prepare(log.sample)
        self.clone.calibrate(log.sample)
        aim_lasso(self.judges, log.sample, states, actions)
        aim_smoothing(self.judges, log.rows, _BATCH)
        optimizer = adam(self, _LEARNING_RATE)
        for update in range(updates):
            optimizer.param_groups[0]["lr"] = _LEARNING_RATE * min(2 - 2 * update / updates, 1)
            batch = log.take(rows := log.draw(_BATCH))
            with torch.enable_grad():
                (self.judges.loss(log, rows, batch) + self.clone.loss(log, rows, batch)).backward()
            optimizer.step()
            optimizer.zero_grad()
        self.judges.fit_reward_noise(log, -(-updates // 8))
        self.clone.measure(log)
        self.varies, self.usual = bool(self.clone.varies), self.clone.sample
        seen = log.take(log.draw(_ROWS))
        self.most_doubt = self._doubt(seen.states, seen.actions).quantile(0.99, 0) * 4 + 0.02
        self.least, self.most = log.sample.actions.aminmax(dim=0)

    def play(self, policy: Policy, states: Tensor, rows: Tensor, horizon: int) -> Iterator[Played]:
        return self.judges.play(self.log, policy, states, rows, horizon)

    def outside(self, states: Tensor, actions: Tensor) -> Tensor:
        """Whether the log has nothing like each step, `[N]`.

        It lies beyond the logged ranges, or the judges disagree far more than on logged steps, or
        its action is one that the controller would never have taken and did not vary towards.
        """
        usual, margin = self.clone(states), 0.05 * (self.most - self.least)
        if self.actions.finite:
            places = self.clone.place(actions)
            chance = usual.gather(-1, places.clamp(min=0)[:, None])[:, 0].exp() * (places >= 0)
            strange = chance < (_UNHEARD_OF if self.varies else 0.1)
        else:
            strange = ((actions < self.least - margin) | (actions > self.most + margin)).any(-1)
            departs = (actions - usual).abs() > 3 * self.clone.dither + margin / 5
            strange |= departs.any(-1) & (not self.varies)
        doubted = (self._doubt(states, actions) > self.most_doubt).any(-1)
        return strange | doubted | (self.log.beyond(states) > 0)

    def _doubt(self, states: Tensor, actions: Tensor) -> Tensor:
        """The members' spread in the mean next state and reward, over that of logged ones."""
        judges = self.judges
        rewards = judges.heads(states, actions).mean_reward.std(0) / self.log.reward_unit
        moves = judges.model(states, actions).mean.std(0)
        moves[:, : judges.states.continuous] /= judges.model.unit
        return torch.cat([moves * ~self.log.trends.covers, rewards[:, None]], -1)


class TablePanel:
    """Steps by drawing a logged step with the same state and action.

    Each member has its own Bayesian bootstrap of the steps. One more share, unless the log is
    deterministic, goes to a step with any action from that state: few tries may have been lucky.
    """

    members, least_episodes = 32, 400

    def __init__(self, log: Log, states: Codec, actions: Codec) -> None:
        self.states, self.actions = states, actions
        pairs, order = self._pair(log.sample.states, log.sample.actions).sort()
        self.data = log.sample.take(order)
        self.edges = torch.searchsorted(pairs, torch.arange(states.count * actions.count + 1))
        weights = torch.empty(self.members, 1 + len(pairs), dtype=torch.float64)
        self.totals = weights.exponential_().cumsum_(1)
        outcomes = torch.column_stack([self.data.rewards, self.data.next_states])
        is_random = ((pairs.diff() == 0) & outcomes.diff(dim=0).any(-1)).any()
        self.doubt = is_random * torch.empty(self.members, len(self.edges)).exponential_()
        self.varies = bool((self.edges.diff().view(states.count, -1) > 0).sum(-1).max() > 1)

    def play(self, policy: Policy, states: Tensor, rows: Tensor, horizon: int) -> Iterator[Played]:
        states = states.expand(self.members, -1, -1)
        alive = torch.ones(states.shape[:-1], dtype=torch.bool)
        for _ in range(horizon):
            pairs = self._pair(states, actions := policy(states))
            own, doubt = self._span(pairs, 1), self.doubt.gather(1, pairs)
            strays = torch.rand(pairs.shape) * (own[1] - own[0] + doubt) >= own[1] - own[0]
            steps = self.data.take(self._draw(self._of_state(states).where(strays, own)))
            yield Played(steps._replace(states=states, actions=actions), alive)
            states, alive = steps.next_states, alive & ~steps.terminated
            if not alive.any():
                return

    def usual(self, states: Tensor) -> Tensor:
        return self.data.actions[self._draw(self._of_state(states))]

    def outside(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.edges.diff()[self._pair(states, actions)] == 0

    def _pair(self, states: Tensor, actions: Tensor) -> Tensor:
        return self.states.index(states) * self.actions.count + self.actions.index(actions)

    def _span(self, first: Tensor, pairs: int) -> Tensor:
        """The summed weights `[2, members, N]` before and after the steps of some pairs."""
        return torch.stack([self.totals.gather(1, self.edges[first + n]) for n in (0, pairs)])

    def _of_state(self, states: Tensor) -> Tensor:
        """The span of each state's steps, or of all steps if it has none."""
        span = self._span(self.states.index(states) * self.actions.count, self.actions.count)
        return span.where(span[1] > span[0], self.totals[:, [0, -1]].T[..., None])

    def _draw(self, span: Tensor) -> Tensor:
        drawn = torch.lerp(span[0], span[1], torch.rand_like(span[0]))
        return (torch.searchsorted(self.totals, drawn, right=True) - 1).clamp(
            max=self.data.rows - 1
        )

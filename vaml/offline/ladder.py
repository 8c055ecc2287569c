"""Policies that stray ever further from the logged controller, and how they improve."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

from vaml.distributions import discrete_log_prob, with_gumbel_noise
from vaml.models import World
from vaml.networks import Network
from vaml.offline.clone import Clone
from vaml.offline.counterfactual import Luck, luck_of, move
from vaml.offline.log import Log
from vaml.offline.support import SupportedValue
from vaml.spaces import Codec
from vaml.spaces.masks import nearest_allowed, permits

RUNGS = 3
_WIDTH, _STARTS, _CANDIDATES = 64, 64, 4
_LOG_ODDS = (1.0, 3.0, 10.0)
_NEAREST, _FURTHEST = 2.0, 40.0  # A Box's reach, in units of the dither.
_NOISE, _GREED, _OUTLIER = 0.1, 4.0, 3.0


class Ladder(nn.Module):
    """Rung k acts by clone(x) + reach_k · tanh f_k(x): in action units, or in log-odds.

    Each f_k improves the return of `lookahead` counterfactual steps, followed by the value of the
    logged controller. That value is learned from real steps alone, so it cannot run away. Half the
    rollouts begin at logged states, and half where earlier ones ended. Outside the logged range of
    states, a rollout may end at the lowest logged value.
    """

    reach: Tensor
    reached: Tensor  # Where the last rollouts ended; NaN for those that terminated.
    updates: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, states: Codec, clone: Clone, gamma: float, lookahead: int) -> None:
        super().__init__()
        self.clone, self.gamma, self.lookahead = clone, gamma, lookahead
        self.finite = clone.actions.finite
        self.network = Network([states], clone.size, _WIDTH, 2, RUNGS, 1.0, layer_norm=True)
        self.register_buffer("reach", torch.tensor(_LOG_ODDS)[:, None].repeat(1, clone.size))
        self.register_buffer("reached", torch.full((RUNGS, _STARTS, states.size), torch.nan))
        self.register_buffer("updates", torch.tensor(0))
        for name, bound in zip(["low", "high"], clone.actions.bounds(), strict=True):
            self.register_buffer(name, bound, persistent=False)

    def spread_out(self) -> None:
        """For a Box, space the rungs from twice the dither to the whole range of actions."""
        if not self.finite:
            top = (_FURTHEST * self.clone.dither).minimum(self.high - self.low)
            bottom = (_NEAREST * self.clone.dither).minimum(top / 4)
            self.reach.copy_(torch.stack([bottom, (bottom * top).sqrt(), top]))

    def forward(self, states: Tensor) -> Tensor:
        """Each rung's actions or logits, for states of its own `[members, RUNGS, N, D]`."""
        rows = states.transpose(0, 1).flatten(1, 2)
        outputs = torch.addcmul(self.clone(rows), self.reach[:, None], self.network(rows).tanh())
        return outputs.unflatten(1, (len(states), -1)).transpose(0, 1)

    def act(self, states: Tensor, rung: Tensor, allowed: Tensor | None = None) -> Tensor:
        """Actions `[N, A]` by a rung `[]` or `[N]`, counted from 1. Rung 0 is the clone.

        Within masks `[N, M]` it takes the best logged action, unless they allow none of those.
        """
        is_used = torch.arange(1, 1 + RUNGS, device=rung.device)[:, None] == rung
        offsets = is_used[..., None] * self.reach[:, None] * self.network(states).tanh()
        outputs = self.clone(states) + offsets.sum(0)
        if not self.finite:
            return outputs.clamp(self.low, self.high)
        menu, codec = self.clone.menu, self.clone.actions
        if allowed is not None:
            is_open = permits(allowed[:, None], menu, codec) & self.clone.is_listed
            outputs = outputs.where(is_open, -torch.inf)
        return nearest_allowed(allowed, menu[outputs.argmax(-1)], codec)

    def loss(self, world: World, log: Log, value: SupportedValue) -> Tensor:
        """A Box climbs the return's gradient. Discrete actions are tried, a few at each start."""
        states, lucks = self._starts(world, log)
        returns = partial(self._returns, world, log, value, lucks)
        if not self.finite:
            saturation = (self.network(states[0]).abs() - 1).relu().square().mean()
            return saturation - returns(states, self._noisy(states), self._noisy).mean()

        logits, count = self(states[:1])[0], min(_CANDIDATES, int(self.clone.listed))
        tried = with_gumbel_noise(logits / 2).topk(count).indices  # [RUNGS, N, count]
        with torch.no_grad():
            first = self.clone.menu[tried.mT.flatten(1)].expand(len(states), -1, -1, -1)
            values = returns(states.repeat(1, 1, count, 1), first, partial(self._sampled, count))
            values = values.unflatten(1, (count, -1)).mT
        # p(a) ∝ E[Q(a) - min Q] minimises this, so the likeliest action is the best one.
        gains = values - values.amin(-1, keepdim=True)
        return -(gains * logits.gather(-1, tried).log_softmax(-1)).mean()

    def _starts(self, world: World, log: Log) -> tuple[Tensor, list[Luck]]:
        """States `[members, RUNGS, N, D]`, and the luck of each step from them."""
        # Short rollouts come first: they follow the value, and so pass by poor local optima.
        length = min(1 + int(self.updates) // 3, self.lookahead)
        self.updates += 1
        rows, ahead = log.draw(_STARTS), torch.arange(length, device=log.device)[:, None]
        steps, is_logged = log.take((rows + ahead).flatten()), torch.rand_like(rows.float()) < 0.5
        luck = luck_of(world, log, steps, ((ahead < log.left[rows]) & is_logged).flatten())
        states = steps.states[:_STARTS].where(
            is_logged[:, None] | self.reached.isnan(), self.reached
        )
        lucks = list(map(Luck, *(part.chunk(length, 1) for part in luck), strict=True))
        return states.expand(world.model.members, -1, -1, -1), lucks

    def _returns(
        self,
        world: World,
        log: Log,
        value: SupportedValue,
        lucks: list[Luck],
        states: Tensor,
        actions: Tensor,
        policy: Callable[[Tensor], Tensor],
    ) -> Tensor:
        """Those of `actions` and then `policy`, `[RUNGS, N]`: the members' mean less spread."""
        path, taken, scores = [states], list[Tensor](), []
        for luck in lucks:
            taken.append(policy(path[-1]) if taken else actions)
            following, distribution = move(
                world, log, path[-1].flatten(1, 2), taken[-1].flatten(1, 2), luck
            )
            path.append(following.view_as(states))
            scores.append(discrete_log_prob(distribution, following).view(states.shape[:-1]))
        visited = torch.stack(path)
        outcome = world.outcome(visited[:-1], torch.stack(taken), visited[1:])
        going_on, inside = self.gamma * outcome.continuation, (-log.beyond(visited[1:])).exp()
        rewards = outcome.mean_reward.clamp(max=log.sample.rewards.max() + log.reward_unit)
        rewards = rewards + going_on * (1 - inside) * value.worst
        score, is_drawn = torch.stack(scores), ~log.trends.covers[world.states.continuous :]
        if score.requires_grad and is_drawn.any():  # No gradient passes a discrete draw.
            values = value.value(visited.detach())[..., 0]
            surprise = rewards + going_on * values[1:] - values[:-1]
            rewards = rewards + (score - score.detach()) * (going_on * surprise).detach()
        weights = (going_on * inside).cumprod(0)
        total = rewards[0] + (weights[:-1] * rewards[1:]).sum(0) + weights[-1] * value(path[-1])

        is_alive = (outcome.continuation * inside).prod(0)[..., None] > 0.5
        self.reached.copy_(path[-1].detach().where(is_alive, torch.nan)[0, :, :_STARTS])
        total = total / log.reward_unit
        return total.mean(0) - (total.var(0) + 1e-8).sqrt() if len(total) > 1 else total[0]

    def _noisy(self, states: Tensor) -> Tensor:
        """Actions within the Box. Their gradient fades outside it, and so can lead back in."""
        actions = self(states)
        actions = actions + _NOISE * self.reach[:, None] * torch.randn_like(actions[0])
        actions.register_hook(_without_outliers)
        clipped = actions.detach().clamp(self.low, self.high)
        outside = (actions.detach() - clipped).abs() / (self.high - self.low).clamp(min=1e-12)
        return clipped + (actions - actions.detach()) * (-20 * outside).exp()

    def _sampled(self, copies: int, states: Tensor) -> Tensor:
        """Nearly greedy actions, with the same luck in each copy of the starts."""
        logits = _GREED * self(states)
        luck = with_gumbel_noise(torch.zeros_like(logits[0, :, :_STARTS])).repeat(1, copies, 1)
        return self.clone.menu[(logits + luck).argmax(-1)]


def _without_outliers(gradients: Tensor) -> Tensor:
    """Near an unstable point a few rollouts have huge gradients, which would drown the rest."""
    limit = _OUTLIER * gradients.abs().mean(-2, keepdim=True)
    return gradients.clamp(-limit, limit)

"""A transition model joined with reward and continuation."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vaml import storage
from vaml.data import Transitions
from vaml.distributions import draw, typical
from vaml.errors import VamlError
from vaml.features import Features, evaluate, expect
from vaml.features.expectation import average, sample
from vaml.models.base import Model
from vaml.models.heads import Heads, Outcome
from vaml.networks import borrow
from vaml.registry import register

Reward = Callable[[Tensor, Tensor, Tensor], Tensor]
"""r(states `[N, D]`, actions `[N, A]`, next states `[N, D]`) → `[N]`, on encoded rows."""

CHUNK = 2048  # Rows at a time, which keeps activations in cache and memory bounded.
_KEPT_STARTS, _KEPT_VISITS = 1024, 4096


class Step(NamedTuple):
    next_states: Tensor
    rewards: Tensor
    terminated: Tensor


@register("world", "world")
class World(nn.Module):
    """Everything learned about an environment.

    A known `reward` function pays the steps that continue. Terminal steps keep a learned reward,
    since the model describes x' only given that the episode goes on.
    """

    reward: Reward | None
    starts: Tensor  # Real first states, and
    visits: Tensor  # real states from anywhere in an episode, for simulations to begin at.
    horizon: Tensor  # For how many steps simulated rewards stay accurate; 0 until measured.
    calibrated: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        model: Model,
        reward: Reward | None = None,
        time_limit: int | None = None,
        width: int = 64,
        sparsity: float = 0.3,
    ) -> None:
        super().__init__()
        self.model, self.time_limit = model, time_limit
        self.states, self.actions = model.states, model.actions
        self.heads = Heads(self.states, self.actions, width, sparsity)
        borrow(self, reward=reward)
        self.register_buffer("starts", torch.zeros(_KEPT_STARTS, self.states.size))
        self.register_buffer("visits", torch.zeros(_KEPT_VISITS, self.states.size))
        self.register_buffer("horizon", torch.tensor(0))
        self.register_buffer("calibrated", torch.tensor(False))
        for name, bound in zip(["low", "high"], self.states.bounds(), strict=True):
            self.register_buffer(name, bound, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.starts.device

    def calibrate(self, data: Transitions) -> None:
        """Take scales, and states to start simulations from, out of the training data."""
        self.model.calibrate(data)
        self.heads.calibrate(data)
        for kept, states in [(self.starts, data.states[data.starts]), (self.visits, data.states)]:
            kept.copy_(states[torch.arange(len(kept)) * len(states) // len(kept)])
        self.calibrated.fill_(True)

    def head_loss(self, batch: Transitions) -> Tensor:
        """The loss of reward and continuation, `[B]`.

        A known reward that reads x' makes that part of x' matter, so it also trains the model.
        """
        loss = self.heads.loss(batch, final_only=self.reward is not None)
        if self.reward is None:
            return loss
        next_states, log_prob = sample(self.model(batch.states, batch.actions), (2,), True)
        paid = self._known_reward(batch.states, batch.actions, next_states)[..., None]
        real = self._known_reward(batch.states, batch.actions, batch.next_states)[..., None]
        error = average(paid, log_prob, real).squared_error(real).mean(0)
        return loss + error * ~batch.terminated / self.heads.unit[0].square().clamp(min=1e-6)

    def outcome(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Outcome:
        outcome = self.heads(states, actions)
        if self.reward is None:
            return outcome
        return outcome._replace(reward=self._known_reward(states, actions, next_states))

    def lookahead(
        self, features: Features, states: Tensor, actions: Tensor, noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Mean reward `[...]`, continuation `[...]` and E[φ(x') | not terminated] `[..., F]`.

        `actions` is `[..., A]`, and `states` `[..., D]` broadcasts against it. Sampled
        expectations use standard normal `noise` `[samples, ..., D]`, which broadcasts too.
        """
        shape = actions.shape[:-1]
        states = states.expand(*shape, -1).flatten(0, -2)
        actions = actions.flatten(0, -2)
        noise = noise.expand(-1, *shape, -1).flatten(1, -2)[:, None]
        law = self.model(states, actions)
        outcome = self.heads(states, actions)
        if self.reward is not None:
            paid = self._known_reward(states, actions, draw(law, noise))
            outcome = outcome._replace(reward=paid.mean((0, 1)))
        following = expect(features, law, noise=noise).mean.mean(0)
        return (
            outcome.mean_reward.view(shape),
            outcome.continuation.view(shape),
            following.view(*shape, -1),
        )

    def backup(
        self, value: Features, states: Tensor, actions: Tensor, gamma: float, noise: Tensor
    ) -> Tensor:
        """r(x, a) + γ·c(x, a)·E[V(x') | not terminated], `[...]`; shapes as in `lookahead`."""
        reward, continuation, following = self.lookahead(value, states, actions, noise)
        return torch.addcmul(reward, continuation, following[..., 0], value=gamma)

    def advance(
        self, states: Tensor, actions: Tensor, member: int | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Outcome]:
        """A draw of x', kept within the space, with the step's outcome.

        States are `[N, D]` for one `member`, or else `[members, N, D]`.
        """
        noise = torch.randn(states.shape, generator=generator, device=states.device)
        next_states = draw(self.model(states, actions, member), noise).clamp(self.low, self.high)
        return next_states, self.outcome(states, actions, next_states)

    @torch.no_grad()
    def step(
        self,
        states: Tensor,
        actions: Tensor,
        generator: torch.Generator | None = None,
        member: int | None = None,
    ) -> Step:
        """Simulate one step for each row `[N, D]`, by `member` or by a random one for each row."""

        def simulate(states: Tensor, actions: Tensor, member: int | None = None) -> Step:
            next_states, outcome = self.advance(states, actions, member, generator)
            luck = torch.rand(states.shape[:-1], generator=generator, device=states.device)
            ended = luck >= outcome.continuation
            return Step(next_states, outcome.final_reward.where(ended, outcome.reward), ended)

        count, members, device = len(states), self.model.members, states.device
        if member is not None or count == 1:
            return simulate(states, actions, self.pick(generator) if member is None else member)
        # Deal the rows out to the members. Spare places repeat the last row, and are dropped.
        places = torch.randperm(count + -count % members, generator=generator, device=device)
        hands = places.clamp(max=count - 1).view(members, -1).split(CHUNK // 4, 1)
        steps = [simulate(states[rows], actions[rows]) for rows in hands]
        back = torch.empty_like(places).scatter_(
            0, places, torch.arange(len(places), device=device)
        )
        return Step(
            *(torch.cat(part, 1).flatten(0, 1)[back[:count]] for part in zip(*steps, strict=True))
        )

    def pick(self, generator: torch.Generator | None) -> int:
        """A random member."""
        return int(torch.randint(self.model.members, (), generator=generator, device=self.device))

    @torch.no_grad()
    def disagreement(self, states: Tensor, actions: Tensor, features: Features) -> Tensor:
        """The standard deviation over members of φ at their predictions, `[N]`."""
        if self.model.members == 1:
            raise VamlError("Disagreement needs an ensemble. Train with model.members=5, say.")
        noise = states.new_zeros(1, 1, 1, states.shape[-1])
        means = expect(features, self.model(states, actions), noise=noise).mean
        return means.var(0).sum(-1).sqrt()

    def predict(self, observations: Any, actions: Any) -> Any:
        """Next observations, NumPy in and out: the mean, or the mode of discrete parts."""

        def centre(states: Tensor, actions: Tensor) -> Tensor:
            return typical(self.model(states, actions), over_members=True)

        return self.states.decode(self._in_chunks(centre, observations, actions))

    def sample(self, observations: Any, actions: Any, seed: int | None = None) -> Any:
        """One draw of the next observation for each row, NumPy in and out."""
        generator = torch.Generator(self.device)
        generator.manual_seed(generator.seed() if seed is None else seed)
        return self.states.decode(self.step(*self._encode(observations, actions), generator)[0])

    def uncertainty(self, observations: Any, actions: Any, value: Features | None = None) -> Any:
        """The standard deviation of each row's prediction, `[N]`, over noise and members.

        It is that of `value(x')` if given, or else the root of the coordinates' summed variances.
        """
        shape = (64, self.model.members, 1, self.states.size)
        noise = torch.randn(shape, generator=torch.Generator().manual_seed(0)).to(self.device)

        def deviation(states: Tensor, actions: Tensor) -> Tensor:
            draws = draw(self.model(states, actions), (noise - noise.mean(0)) / noise.std(0))
            values = draws if value is None else evaluate(value, draws)
            return values.flatten(0, 1).var(0).sum(-1).sqrt()

        return self._in_chunks(deviation, observations, actions).numpy(force=True)

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self)

    def _known_reward(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        assert self.reward is not None
        shape = next_states.shape[:-1]
        rows = (part.expand(*shape, -1).flatten(0, -2) for part in (states, actions, next_states))
        return self.reward(*rows).reshape(shape).to(states)

    def _encode(self, observations: Any, actions: Any) -> tuple[Tensor, Tensor]:
        states, actions = self.states.encode(observations), self.actions.encode(actions)
        if len(states) != len(actions):
            raise VamlError(f"Got {len(states)} observations but {len(actions)} actions.")
        return states.to(self.device), actions.to(self.device)

    @torch.no_grad()
    def _in_chunks(self, compute: Callable[..., Tensor], observations: Any, actions: Any) -> Tensor:
        chunks = (rows.split(CHUNK // 4) for rows in self._encode(observations, actions))
        return torch.cat(list(map(compute, *chunks)))


def load_world(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> World:
    """Open a saved world. Pass `reward=` again if it was trained with your own."""
    return storage.load(directory, "world", **given).to(device)

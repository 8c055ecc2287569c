"""A transition model joined with reward and continuation."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.distributions import Distribution

from vaml import storage
from vaml.data import Replay, Transitions
from vaml.data.checks import as_dataset, as_transitions, check_output
from vaml.distributions import draw, draw_index, surprise
from vaml.errors import VamlError
from vaml.features import Features, expect
from vaml.features.expectation import average, sample
from vaml.models import predictions
from vaml.models.auxiliary import ActionMasks, RewardDensity
from vaml.models.base import Model
from vaml.models.convolutional import ConvEncoder
from vaml.models.encoders import Encoder
from vaml.models.heads import Heads, Outcome
from vaml.models.origins import Origins
from vaml.registry import register
from vaml.spaces.columns import Columns
from vaml.spaces.masks import nearest_allowed

Reward = Callable[[Tensor, Tensor, Tensor], Tensor]
"""r(states `[N, D]`, actions `[N, A]`, next states `[N, D]`) → `[N]`, on encoded rows."""

CHUNK = 2048  # Rows at a time, which keeps activations in cache and memory bounded.


class Step(NamedTuple):
    next_states: Tensor
    rewards: Tensor
    terminated: Tensor


@register("world", "world")
class World(nn.Module):
    """Everything learned about an environment.

    The `encoder` turns `observations` into `states`, which are the same unless it is a latent one.
    With a history it reads rows of `window` instead, which `checked` makes from episodes.
    Methods on tensors work on states. `predict`, `sample` and `uncertainty` take observations.

    A known `reward` function pays the steps that continue. Terminal steps keep a learned reward,
    since the model describes x' only given that the episode goes on. Without `has_rewards`
    the world is one of dynamics alone, and its rewards are NaN. `columns` holds a table's names
    for the observations and the actions.
    """

    horizon: Tensor  # For how many steps simulated rewards stay accurate; 0 until measured.
    calibrated: Tensor
    low: Tensor
    high: Tensor

    def __init__(
        self,
        model: Model,
        reward: Reward | None = None,
        time_limit: int | None = None,
        width: int = 128,
        sparsity: float = 4.0,
        encoder: Encoder | None = None,
        has_rewards: bool = True,
        columns: Sequence[Sequence[str] | None] = (None, None),
    ) -> None:
        super().__init__()
        self.model, self.time_limit, self.has_rewards = model, time_limit, has_rewards
        self.encoder = encoder or Encoder(model.states)
        if self.encoder.states.space != model.states.space:
            raise VamlError("The model must predict the encoder's states: build it on those.")
        if self.encoder.latent and reward is not None:
            raise VamlError("A known reward reads observations, so it needs encoder=none.")
        self.observations, self.window = self.encoder.observations, self.encoder.window
        self.states, self.actions = model.states, model.actions
        self.columns = tuple(map(Columns, columns, (self.observations, self.actions), strict=True))
        self.heads = Heads(self.states, self.actions, width, sparsity)
        self.allowed = ActionMasks(self.states, self.actions)
        self.reward_density = RewardDensity(self.states, self.actions)
        few = isinstance(self.encoder, ConvEncoder) or self.window.length > 1
        self.origins = Origins(self.window.codec, few)
        # As a plain function, so that the world neither trains nor saves a module of the user's.
        self.reward = None if reward is None else partial(reward)
        self.register_buffer("horizon", torch.tensor(0))
        self.register_buffer("calibrated", torch.tensor(False))
        for name, bound in zip(["low", "high"], self.states.bounds(), strict=True):
            self.register_buffer(name, bound, persistent=False)

    @property
    def device(self) -> torch.device:
        return self.horizon.device

    def checked(self, data: Transitions) -> Transitions:
        """Observed steps in this world's shapes and types.

        With a history, steps that are not yet windows become those, so they must be in order.
        """
        if self.window.length > 1 and data[0].shape[1:] != (self.window.codec.size,):
            replay = Replay(self.observations, self.actions, self.window.length)
            replay.add(data := as_dataset(data, self.observations, self.actions, torch.float32))
            data = replay.take(torch.arange(data.rows)).to(data.states.device)
        return as_dataset(data, self.window.codec, self.actions, self.low.dtype)

    @torch.no_grad()
    def calibrate(self, data: Transitions, whole: Iterable[Transitions] = ()) -> Transitions:
        """Take scales and origins from observed steps, and return them as steps between states.

        If `data` is only a sample of wide observations, `whole` gives all the steps in pieces.
        """
        data = self.checked(data)
        self.origins.fill(data)
        self.encoder.calibrate(data.states)
        data = self.encoded(whole or [data])
        self.model.calibrate(data)
        self.heads.calibrate(data)
        self.calibrated.fill_(True)
        return data

    @torch.no_grad()
    def encoded(self, pieces: Iterable[Transitions]) -> Transitions:
        """Observed steps, in pieces, as steps between states."""
        return self.encoder.in_turn(piece.to(self.device) for piece in pieces)

    @torch.no_grad()
    def fit_random_rewards(self, data: Transitions, updates: int = 500) -> None:
        """Learn how rewards vary about the trained heads' mean, from steps between states.

        From then on `step` draws each reward given x'. Rewards that hardly vary stay at the mean.
        """
        if self.has_rewards and self.reward is None:
            chunks = [data.take(slice(row, row + CHUNK)) for row in range(0, data.rows, CHUNK)]
            surprises = [
                surprise(self.model(c.states, c.actions, 0), c.next_states) for c in chunks
            ]
            outcomes = [self.heads(c.states, c.actions) for c in chunks]
            outcome = Outcome(*map(torch.cat, zip(*outcomes, strict=True)))
            self.reward_density.fit(data, torch.cat(surprises), outcome, updates)

    def head_loss(self, batch: Transitions) -> Tensor:
        """The loss of reward and continuation, `[B]`.

        A known reward that reads x' makes that part of x' matter, so it also trains the model.
        """
        if not torch.compiler.is_compiling():
            batch = as_transitions(batch, self.states, self.actions, self.low.dtype)
        loss = self.heads.loss(batch, final_only=self.reward is not None)
        if self.reward is None:
            return loss
        next_states, log_prob = sample(self.model(batch.states, batch.actions), (2,), True)
        paid = self._known_reward(batch.states, batch.actions, next_states)[..., None]
        real = self._known_reward(batch.states, batch.actions, batch.next_states)[..., None]
        error = average(paid, log_prob, real).squared_error(real).mean(0)
        return loss + error * ~batch.terminated / self.heads.scale.unit.square().clamp(min=1e-6)

    def outcome(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Outcome:
        outcome = self._learned_outcome(states, actions)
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
        distribution = self.model(states, actions)
        outcome = self._learned_outcome(states, actions)
        if self.reward is not None:
            paid = self._known_reward(states, actions, draw(distribution, noise))
            outcome = outcome._replace(reward=paid.mean((0, 1)))
        following = expect(features, distribution, noise=noise).mean.mean(0)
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
        actions, _, next_states = self._move(states, actions, member, generator)
        return next_states, self.outcome(states, actions, next_states)

    def _move(
        self, states: Tensor, actions: Tensor, member: int | None, generator: torch.Generator | None
    ) -> tuple[Tensor, Distribution, Tensor]:
        """The actions as the masks let them be taken, the distribution of x', and a draw."""
        actions = nearest_allowed(self.allowed(states), actions, self.actions)
        distribution = self.model(states, actions, member)
        noise = torch.randn(states.shape, generator=generator, device=states.device)
        return actions, distribution, draw(distribution, noise).clamp(self.low, self.high)

    @torch.no_grad()
    def step(
        self,
        states: Tensor,
        actions: Tensor,
        generator: torch.Generator | None = None,
    ) -> Step:
        """Simulate one step for each row `[N, D]`, each by a random member.

        An action that the state does not allow counts as the nearest that it does.
        """

        def simulate(states: Tensor, actions: Tensor, member: int | None = None) -> Step:
            actions, distribution, next_states = self._move(states, actions, member, generator)
            outcome = self.outcome(states, actions, next_states)
            luck = torch.rand(states.shape[:-1], generator=generator, device=states.device)
            ended = luck >= outcome.continuation
            if self.reward_density.network is None:
                return Step(next_states, outcome.final_reward.where(ended, outcome.reward), ended)
            given = states, actions, surprise(distribution, next_states), ended, outcome
            rewards, log_probs = self.reward_density(*given)
            luck = torch.rand(states.shape[:-1], generator=generator, device=states.device)
            chosen = draw_index(log_probs.exp(), luck)[..., None]
            return Step(next_states, rewards.gather(-1, chosen)[..., 0], ended)

        count, members, device = len(states), self.model.members, states.device
        if count == 1 or (members == 1 and count <= CHUNK):
            member = torch.randint(members, (), generator=generator, device=device)
            return simulate(states, actions, int(member))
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

    @torch.no_grad()
    def disagreement(self, states: Tensor, actions: Tensor, features: Features) -> Tensor:
        """The standard deviation over members of φ at their predictions, `[N]`."""
        if self.model.members == 1:
            raise VamlError("Disagreement needs an ensemble. Train with model.members=5, say.")
        noise = states.new_zeros(1, 1, 1, states.shape[-1])
        means = expect(features, self.model(states, actions), noise=noise).mean
        return means.var(0).sum(-1).sqrt()

    predict = predictions.predict
    sample = predictions.sample
    uncertainty = predictions.uncertainty

    def save(self, directory: str | Path) -> None:
        storage.save(directory, world=self)

    def _learned_outcome(self, states: Tensor, actions: Tensor) -> Outcome:
        outcome = self.heads(states, actions)
        if self.has_rewards:
            return outcome
        unknown = torch.full_like(outcome.reward, torch.nan)
        return Outcome(unknown, unknown, outcome.continuation)

    def _known_reward(self, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
        assert self.reward is not None
        shape = next_states.shape[:-1]
        states, next_states = self.window.newest(states), self.window.newest(next_states)
        rows = (part.expand(*shape, -1).flatten(0, -2) for part in (states, actions, next_states))
        return pay(self.reward, *rows).reshape(shape)


def pay(reward: Reward, states: Tensor, actions: Tensor, next_states: Tensor) -> Tensor:
    """What a known reward function pays for each row, `[N]`."""
    paid, rows = reward(states, actions, next_states), len(states)
    check_output(f"For {rows} steps, the reward function", paid, (rows,), (rows, 1))
    return paid.reshape(rows).to(states)


def load_world(directory: str | Path, device: str | torch.device = "cpu", **given: Any) -> World:
    """Open a saved world. Pass `reward=` again if it was trained with your own."""
    world = storage.load(directory, "world", **given)
    if given.get("reward") is not None and world.reward is None:
        raise VamlError(f"{directory} was trained without reward=. Leave it out, or train with it.")
    try:
        return world.to(device)
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).splitlines()[0]
        raise VamlError(f"Cannot use the device {device} ({cause}). Use device=cpu.") from error

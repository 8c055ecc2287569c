"""Simulated experience for an agent in plain PyTorch."""

from collections import deque
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from gymnasium.spaces import Box, Space
from torch import Tensor

from vaml.data import Transitions
from vaml.data.arrays import leaves, map_arrays
from vaml.dyna.fitting import WorldFitter
from vaml.dyna.rollouts import extended, perturbed, roll_out
from vaml.errors import VamlError, check_positive
from vaml.losses import Term
from vaml.models import Gaussian, World
from vaml.spaces import Codec, observation_codec

EXPLORATION = 0.3
_POOL = 2**15  # The most real steps that are copied at a time.


class Batch(NamedTuple):
    """Steps in the shapes of the replay that they were learned from."""

    states: Any
    actions: Any
    rewards: Tensor
    next_states: Any
    terminated: Tensor


class ModelReplay:
    """Fits a value-aware world to an agent's own replay, and gives back batches of rollouts.

    `observations` and `actions` are Gymnasium spaces, or the sizes of vectors. The critic is
    `value(states)`, or `q(states, actions)` with a `policy(states)`. They get batches shaped like
    the replay's, and are never trained here. Without a policy, rollouts take one real action.

    After every `refresh` batches, `rollouts` start at real states and last `length` steps. Batches
    draw on the last `keep` such sets, beside a `real_share` of real steps. `exploration` is the
    noise on simulated actions: by default none for `value`, which describes one policy, and 0.3
    for `q`, which must compare actions.

    With `n_steps` and the agent's `gamma`, the policy goes on from each simulated step, which then
    holds an n-step return. Its `terminated` is 1 - γ^(n-1) if the episode goes on, so the usual
    target r + γ·(1 - terminated)·V(x') stays right.
    """

    def __init__(
        self,
        observations: Space | int,
        actions: Space | int,
        *,
        policy: Callable[[Any], Any] | None = None,
        value: Callable[[Any], Tensor] | None = None,
        q: Callable[[Any, Any], Tensor] | None = None,
        length: int | None = None,
        real_share: float = 0.1,
        exploration: float | None = None,
        n_steps: int = 1,
        gamma: float | None = None,
        rollouts: int = 1024,
        refresh: int = 50,
        keep: int = 8,
        world: World | None = None,
        loss: Term | Mapping[str, Term] | None = None,
        device: torch.device | str | None = None,
    ) -> None:
        length = (3 if policy else 1) if length is None else length
        exploration = (EXPLORATION if q else 0.0) if exploration is None else exploration
        check_positive(
            length=length, n_steps=n_steps, rollouts=rollouts, refresh=refresh, keep=keep
        )
        if (value is None) == (q is None):
            raise VamlError("Give one critic: value=V(states), or q=Q(states, actions).")
        if policy is None and (q is not None or max(length, n_steps) > 1):
            raise VamlError("q, and rollouts of more than one step, need policy=π(states).")
        if n_steps > 1 and (gamma is None or not 0 <= gamma <= 1):
            raise VamlError("n_steps needs the agent's discount, in [0, 1]. Give gamma=.")
        if not (0 <= real_share <= 1 and 0 <= exploration <= 1):
            raise VamlError(
                f"real_share and exploration must be in [0, 1], not {real_share} and {exploration}."
            )
        self.states, self.actions = observation_codec(_space(observations)), Codec(_space(actions))
        self.world = world or World(Gaussian(self.states, self.actions))
        self._check_world()
        self.world.to(device)
        self.policy, self.value, self.q = policy, value, q
        self.length, self.real_share, self.exploration = length, real_share, exploration
        self.rollouts, self.refresh = rollouts, refresh
        self.n_steps, self.gamma = n_steps, 1.0 if gamma is None else gamma
        self.real: Transitions | None = None  # Rows that rollouts start from, set by `fit`.
        self._fitter = WorldFitter(self.world, self._value_of, loss)
        self._sets: deque[Transitions] = deque(maxlen=keep)
        self._batches = 0
        shown = self.states.unflatten(torch.zeros(1, self.states.size))
        taken = self.actions.unflatten(torch.zeros(1, self.actions.size))
        self._like = Batch(shown, taken, torch.zeros(1), shown, torch.zeros(1))

    @torch.enable_grad()
    def fit(
        self,
        states: Any,
        actions: Any,
        rewards: Any,
        next_states: Any,
        terminated: Any,
        truncated: Any = None,
        *,
        updates: int = 50,
    ) -> dict[str, float]:
        """Make `updates` updates of the world on the filled part of a replay; return the losses.

        Columns are tensors or arrays with a row for each step, or dicts or tuples of those. They
        are never changed. `terminated` must not count time limits. `truncated` marks those, and
        serves only to tell the world where episodes start.
        """
        given = Batch(states, actions, rewards, next_states, terminated)
        ended = torch.as_tensor(terminated).flatten().bool().cpu()
        cut = torch.zeros_like(ended) if truncated is None else torch.as_tensor(truncated).cpu()
        lengths = {len(column) for column in leaves((*given, cut))}
        if len(lengths) > 1 or min(lengths) < 2:
            raise VamlError(
                f"The columns must all have the same number of rows, at least 2, not {lengths}."
            )

        def take(rows: Tensor) -> Transitions:
            now, taken, paid, then, *flags = _rows((*given, cut), rows)
            now, then = self.states.flatten(now), self.states.flatten(then)
            data = Transitions(now, self.actions.flatten(taken), paid, then, *flags)
            return self.world.checked(data).to(self.world.device)

        count = len(ended)
        pool = torch.arange(count) if count <= _POOL else torch.randint(count, [_POOL])
        self.real = take(pool)
        self._like = Batch(*_rows(given, pool[:1]))
        if self._fitter.is_stale:
            ends = ended | cut.flatten().bool()
            spaced = torch.arange(count) % (1 + count // _POOL) == 0
            self._fitter.calibrate(take((spaced | ends | ends.roll(1)).nonzero()[:, 0]))
        return self._fitter.fit(self.real, updates)

    def sample(self, count: int) -> Batch:
        """`count` steps, on the world's device. The real ones come first."""
        check_positive(count=count)
        if self.real is None:
            raise VamlError("There is nothing to simulate from yet. Call fit first.")
        real = round(self.real_share * count)
        parts = [self.real.sample(real)]
        if real < count:
            if self._batches % self.refresh == 0:
                self._simulate(self.real.sample(self.rollouts))
            self._batches += 1
            parts.append(self.simulated.sample(count - real))
        now, taken, paid, then, ended, _ = map(torch.cat, zip(*parts, strict=True))
        like = self._like
        ended = ended.to(like.terminated.dtype if self.n_steps == 1 else paid.dtype)
        if self.n_steps > 1:
            ended[real:].clamp_(min=1 - self.gamma ** (self.n_steps - 1))
        return Batch(
            self._shown(now),
            self._taken(taken),
            _shaped(paid, like.rewards),
            self._shown(then),
            _shaped(ended, like.terminated),
        )

    def _simulate(self, starts: Transitions) -> None:
        assert self.real is not None
        bounds = self.actions.bounds().to(starts.actions)
        bounds = bounds.where(bounds.isfinite(), torch.stack(self.real.actions.aminmax(dim=0)))

        def act(states: Tensor) -> Tensor:
            actions = self._actions_at(states) if self.policy else starts.actions
            return perturbed(actions, self.actions, bounds, self.exploration)

        steps = roll_out(self.world, act, starts.states, self.length)
        self._sets.append(extended(self.world, self._actions_at, steps, self.n_steps, self.gamma))
        self.simulated = Transitions.concatenate(self._sets)

    def _actions_at(self, states: Tensor) -> Tensor:
        assert self.policy is not None
        return self.actions.flatten(self.policy(self._shown(states))).to(states)

    def _value_of(self, states: Tensor) -> Tensor:
        if self.value is not None:
            return self.value(self._shown(states))
        assert self.q is not None
        return self.q(self._shown(states), self._taken(self._actions_at(states)))

    def _shown(self, states: Tensor) -> Any:
        return map_arrays(_shaped, self.states.unflatten(states), self._like.states)

    def _taken(self, actions: Tensor) -> Any:
        return map_arrays(_shaped, self.actions.unflatten(actions), self._like.actions)

    def _check_world(self) -> None:
        for ours, its in [(self.states, self.world.states), (self.actions, self.world.actions)]:
            if (ours.size, ours.categories) != (its.size, its.categories):
                raise VamlError(f"The world works on {its.space}, but the agent on {ours.space}.")
        if not self.world.has_rewards:
            raise VamlError("This world was learned without rewards. Leave world= out.")


def _rows(columns: Any, rows: Tensor) -> Any:
    return map_arrays(lambda column: torch.as_tensor(column).detach()[rows], columns)


def _shaped(column: Tensor, like: Tensor) -> Tensor:
    return column.reshape(-1, *like.shape[1:])


def _space(space: Space | int) -> Space:
    if isinstance(space, Space):
        return space
    check_positive(size=space)
    return Box(-np.inf, np.inf, (int(space),))

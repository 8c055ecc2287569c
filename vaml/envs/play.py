"""Playing episodes in real environments, and checking what they return."""

import copy
import math
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from inspect import signature
from itertools import islice, takewhile
from typing import Any, NamedTuple

import gymnasium
import numpy as np

from vaml.agent import Agent
from vaml.data import Episodes
from vaml.data.masks import join_masks
from vaml.envs.make import time_limit_of
from vaml.envs.vector import Instances
from vaml.errors import VamlError, check_positive
from vaml.planners import Planner
from vaml.spaces import Codec
from vaml.spaces.masks import flat_mask


class Row(NamedTuple):
    """One real step, in the environment's own terms."""

    observation: Any
    action: Any
    reward: float
    next_observation: Any
    terminated: bool
    truncated: bool
    action_mask: np.ndarray | None = None


class Situation(NamedTuple):
    """All that a policy is told before it acts, under the names of `Agent.act`'s arguments."""

    observation: Any
    action_mask: np.ndarray | None
    reward: float | None  # Of the step that led here.


def take_step(env: gymnasium.Env, now: Situation, action: Any) -> tuple[Row, Situation]:
    """Step, and check the reward. Arrays are copied, since environments change them in place."""
    action = copy.deepcopy(action)
    following, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
    reward = np.asarray(reward, float).item()
    if not math.isfinite(reward):
        raise VamlError(f"The environment returned the reward {reward}. Fix its step method.")
    then, flags = _situation(env, following, info, reward), (bool(terminated), bool(truncated))
    return Row(now.observation, action, reward, then.observation, *flags, now.action_mask), then


def start_episode(env: gymnasium.Env, seed: int) -> Situation:
    return _situation(env, *env.reset(seed=seed), None)


def _situation(env: gymnasium.Env, observation: Any, info: Any, reward: float | None) -> Situation:
    mask = (info or {}).get("action_mask")
    is_masked = mask is not None and not isinstance(env.action_space, gymnasium.spaces.Box)
    return Situation(_checked(observation), flat_mask(mask) if is_masked else None, reward)


def acting(policy: Any) -> Callable[[Situation], Any]:
    """An agent or a function, given `action_mask` and `reward` if it has such arguments."""
    act = getattr(policy, "act", policy)
    names = signature(act).parameters.keys() & {"action_mask", "reward"}
    return lambda now: act(now.observation, **{name: getattr(now, name) for name in names})


def episodes_of(
    rows: list[Row], observations: Codec, actions: Codec, time_limit: int | None = None
) -> Episodes:
    seen, taken, rewards, following, terminated, truncated, masks = map(
        list, zip(*rows, strict=True)
    )
    return Episodes(
        observations.stack(seen),
        actions.stack(taken),
        np.array(rewards),
        observations.stack(following),
        np.array(terminated),
        np.array(truncated),
        observation_space=observations.space,
        action_space=actions.space,
        time_limit=time_limit,
        action_masks=join_masks(
            [None if mask is None else mask[None] for mask in masks], [1] * len(rows)
        ),
    )


def rows_of(episodes: Episodes, first: int = 0) -> Iterator[Row]:
    """The inverse of `episodes_of`, from step `first` on."""
    observations, actions = map(Codec, episodes.spaces())  # type: ignore[arg-type]
    masks = episodes.action_masks
    for row in range(first, len(episodes)):
        yield Row(
            observations.element(episodes.observations, row),
            actions.element(episodes.actions, row),
            float(episodes.rewards[row]),
            observations.element(episodes.next_observations, row),
            bool(episodes.terminated[row]),
            bool(episodes.truncated[row]),
            masks[row] if masks is not None and masks[row].any() else None,
        )


def run_episodes(
    make: Callable[[], gymnasium.Env],
    policy: Any,
    episodes: int,
    seed: int = 0,
    enough_steps: int | None = None,
    envs: int = 1,
    vectorize: str = "sync",
) -> Episodes:
    """Play whole episodes with an `Agent`, or a function from one observation to an action.

    They take turns in `envs` environments, which `vectorize="async"` gives a process each. The
    result is that of one environment, in which none starts once `enough_steps` have been played.
    """
    return play_and_score(make, policy, episodes, seed, enough_steps, envs, vectorize)[0]


def play_and_score(
    make: Callable[[], gymnasium.Env],
    policy: Any,
    episodes: int,
    seed: int = 0,
    enough_steps: int | None = None,
    envs: int = 1,
    vectorize: str = "sync",
    kept_steps: float = math.inf,
) -> tuple[Episodes, np.ndarray]:
    """Likewise, with every episode's return, but only the episodes begun within `kept_steps`."""
    check_positive(episodes=episodes, envs=envs)
    seeds = np.random.SeedSequence(seed).generate_state(episodes).tolist()
    enough = enough_steps or math.inf
    with closing(Instances(make, min(envs, episodes), vectorize)) as instances:
        ((_, (*spaces, time_limit)),) = instances.carry_out({0: _task})
        play = Play(instances, policy, kept_steps=kept_steps)
        wanted = takewhile(lambda _: play.steps < enough, seeds)
        while play.advance(wanted):
            pass
    rows, (observations, actions) = play.rows(), map(Codec, spaces)
    ends = [count for count, row in enumerate(rows, 1) if row.terminated or row.truncated]
    rows = rows[: next((count for count in ends if count >= enough), None)]
    starts = [count for count in (0, *ends) if count < len(rows)]
    returns = np.add.reduceat([row.reward for row in rows], starts)
    kept = [row for row in rows if row.observation is not None]
    return episodes_of(kept, observations, actions, time_limit), returns


class Play:
    """Episodes in progress, one in each instance, with a policy that remembers each apart.

    With an `rng`, the policy is an `Agent` that explores. Episodes that begin after `kept_steps`
    keep no observations.
    """

    def __init__(
        self,
        instances: Instances,
        policy: Any,
        rng: np.random.Generator | None = None,
        kept_steps: float = math.inf,
    ) -> None:
        count = instances.count
        self.instances, self.steps = instances, 0
        self._policies = [policy] if count == 1 else [_twin(policy) for _ in range(count)]
        self._acts = [acting(partial(x.explore, rng=rng) if rng else x) for x in self._policies]
        self._batches = isinstance(policy, Agent) and policy.planner.stateless and not rng
        self._episodes: list[list[Row]] = []
        self._latest: dict[int, list[Row]] = {}  # By instance, as are the situations.
        self._running: dict[int, Situation] = {}
        self._kept_steps, self._keeps = kept_steps, dict[int, bool]()

    def advance(self, seeds: Iterator[int], most: int | None = None) -> bool:
        """Start an episode wherever none runs, while `seeds` last, and then step up to `most`.

        Returns whether any step was taken.
        """
        idle = [number for number in range(self.instances.count) if number not in self._running]
        starts = {n: partial(start_episode, seed=x) for n, x in zip(idle, seeds, strict=False)}
        for number, now in self.instances.carry_out(starts):
            self._running[number], self._latest[number] = now, []
            self._episodes.append(self._latest[number])
            self._keeps[number] = self.steps < self._kept_steps
            if hasattr(self._policies[number], "reset"):
                self._policies[number].reset()
        before = dict(islice(self._running.items(), most))
        orders = {  # Without the observation, which need not travel back to its process.
            number: partial(take_step, now=Situation(None, *now[1:]), action=action)
            for (number, now), action in zip(before.items(), self._choose(before), strict=True)
        }
        for number, (row, now) in self.instances.carry_out(orders):
            whole = Row(before[number].observation, *row[1:])
            bare = whole._replace(observation=None, next_observation=None)
            self._latest[number].append(whole if self._keeps[number] else bare)
            self._running[number], self.steps = now, self.steps + 1
            if row.terminated or row.truncated:
                del self._running[number]
        return bool(orders)

    def rows(self) -> list[Row]:
        """Every step, episode by episode. One that is still running ends as truncated."""
        return [
            row if row is not rows[-1] or row.terminated else row._replace(truncated=True)
            for rows in self._episodes
            for row in rows
        ]

    def _choose(self, situations: dict[int, Situation]) -> list[Any]:
        if not self._batches or len(situations) < 2:
            return [self._acts[number](now) for number, now in situations.items()]
        observations, masks, rewards = map(list, zip(*situations.values(), strict=True))
        memories = [self._policies[number].memory for number in situations]
        return self._policies[0].act_many(observations, memories, masks, rewards)


def _twin(policy: Any) -> Any:
    """A policy for another episode at the same time. An agent's twin shares all its weights."""
    if not isinstance(policy, Agent):
        return copy.deepcopy(policy) if hasattr(policy, "reset") else policy
    shared = [
        part
        for planner in policy.planner.modules()
        if isinstance(planner, Planner)
        for part in (
            *planner.children(),
            *planner.parameters(),
            *planner.buffers(),
            *vars(planner).values(),
        )
        if not isinstance(part, Planner | dict | list)
    ]
    return Agent(policy.world, copy.deepcopy(policy.planner, {id(part): part for part in shared}))


def _task(env: gymnasium.Env) -> tuple[Any, Any, int | None]:
    return env.observation_space, env.action_space, time_limit_of(env)


def _checked(observation: Any) -> Any:
    if isinstance(observation, dict):
        return {key: _checked(part) for key, part in observation.items()}
    if isinstance(observation, tuple):
        return tuple(map(_checked, observation))
    if not np.isfinite(observation).all():
        raise VamlError(
            "The environment returned an observation with a NaN or an infinity. "
            "Fix its step or reset method."
        )
    return copy.copy(observation)

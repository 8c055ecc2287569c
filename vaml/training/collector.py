"""Gathering real experience."""

from collections import deque
from collections.abc import Callable, Iterator

import gymnasium
import numpy as np

from vaml.agent import Agent
from vaml.data import Episodes
from vaml.envs.play import Row, episodes_of, start_episode, take_step


class Collector:
    """Plays training episodes in one environment at a time, and counts their steps.

    Steps in `backlog` were taken before a run was interrupted. They are played back first, as if
    they were happening now, so a resumed run neither loses them nor learns from them differently.
    """

    def __init__(self, make_env: Callable[[], gymnasium.Env] | None) -> None:
        self.make_env = make_env
        self.steps = 0
        self.backlog: deque[Row] = deque()
        self._unsaved: list[Row] = []
        self._env: gymnasium.Env | None = None

    def play(self, agent: Agent, most: int, rng: np.random.Generator) -> Iterator[Row]:
        """One episode, cut short after `most` steps."""
        seed, stored = int(rng.integers(2**32)), bool(self.backlog)
        observation = self.backlog[0].observation if stored else start_episode(self.env, seed)
        agent.reset()
        for left in reversed(range(most)):
            action = agent.explore(observation, rng)
            row = self.backlog.popleft() if stored else take_step(self.env, observation, action)
            row = row._replace(truncated=row.truncated or not (left or row.terminated))
            if not stored:
                self._unsaved.append(row)
            self.steps += 1
            yield row
            if row.terminated or row.truncated:
                return
            observation = row.next_observation

    @property
    def env(self) -> gymnasium.Env:
        assert self.make_env is not None
        self._env = self._env or self.make_env()
        return self._env

    def close(self) -> None:
        if self._env:
            self._env.close()
        self._env = None

    def hand_over(self, agent: Agent, save: Callable[[Episodes], None]) -> None:
        """Pass the steps that are new since the last call to `save`."""
        if self._unsaved:
            world = agent.world
            save(episodes_of(self._unsaved, world.observations, world.actions, world.time_limit))
            self._unsaved = []

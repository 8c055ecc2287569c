"""Gathering real experience."""

import time
from collections import deque
from collections.abc import Callable, Iterator

import gymnasium
import numpy as np

from vaml.agent import Agent
from vaml.envs.play import Row, start_episode, take_step

SAVE_SECONDS = 5.0


class Collector:
    """Plays training episodes in one environment at a time, and counts their steps.

    Steps in `backlog` were taken before a run was interrupted. They are played back first, as if
    they were happening now, so a resumed run neither loses them nor learns from them differently.

    Within an episode, each function in `on_delay` is called after every five seconds that the
    environment itself has taken.
    """

    def __init__(self, make_env: Callable[[], gymnasium.Env] | None) -> None:
        self.make_env = make_env
        self.steps, self.playing = 0, False
        self.backlog: deque[Row] = deque()
        self.unsaved: dict[int, Row] = {}  # By the number of the step.
        self.on_delay: list[Callable[[], None]] = []
        self._env: gymnasium.Env | None = None
        self._waited = 0.0

    def play(self, agent: Agent, most: int, rng: np.random.Generator) -> Iterator[Row]:
        """One episode, cut short after `most` steps."""
        seed, stored = int(rng.integers(2**32)), bool(self.backlog)
        observation = self.backlog[0].observation if stored else start_episode(self.env, seed)
        agent.reset()
        self.playing, self._waited = True, 0.0
        for left in reversed(range(most)):
            action = agent.explore(observation, rng)
            row = self.backlog.popleft() if stored else self._step(observation, action)
            row = row._replace(truncated=row.truncated or not (left or row.terminated))
            if not stored:
                self.unsaved[self.steps] = row
            self.steps += 1
            if self._waited > SAVE_SECONDS:
                self._waited = 0.0
                for notify in self.on_delay:
                    notify()
            yield row
            if row.terminated or row.truncated:
                break
            observation = row.next_observation
        self.playing = False

    @property
    def env(self) -> gymnasium.Env:
        assert self.make_env is not None
        self._env = self._env or self.make_env()
        return self._env

    def close(self) -> None:
        if self._env:
            self._env.close()
        self._env = None

    def _step(self, observation: object, action: object) -> Row:
        start = time.monotonic()
        row = take_step(self.env, observation, action)
        self._waited += time.monotonic() - start
        return row

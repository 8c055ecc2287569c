"""Gathering real experience."""

import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial

import gymnasium
import numpy as np

from vaml.agent import Agent
from vaml.envs.play import Play, Row, Situation, acting, start_episode, take_step
from vaml.envs.vector import Instances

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

    def play(
        self, agent: Agent, most: int, rng: np.random.Generator, explores: bool = True
    ) -> Iterator[Row]:
        """One episode, cut short after `most` steps."""
        seed, stored = int(rng.integers(2**32)), bool(self.backlog)
        now = Situation(None, None, None) if stored else start_episode(self.env, seed)
        agent.reset()
        act = acting(partial(agent.explore, rng=rng) if explores else agent)
        self.playing, self._waited = True, 0.0
        for left in reversed(range(most)):
            if stored:
                row = self.backlog.popleft()
                act(Situation(row.observation, row.action_mask, now.reward))
                now = now._replace(reward=row.reward)
            else:
                row, now = self._step(now, act(now))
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
        self.playing = False

    @property
    def plays_afresh(self) -> bool:
        """Whether the next episode will come from the agent as it is now."""
        return True

    @property
    def catching_up(self) -> bool:
        """Whether it is playing back what an earlier process collected."""
        return bool(self.backlog)

    @property
    def env(self) -> gymnasium.Env:
        assert self.make_env is not None
        self._env = self._env or self.make_env()
        return self._env

    def close(self) -> None:
        if self._env:
            self._env.close()
        self._env = None

    def _step(self, now: Situation, action: object) -> tuple[Row, Situation]:
        start = time.monotonic()
        taken = take_step(self.env, now, action)
        self._waited += time.monotonic() - start
        return taken


class VectorCollector(Collector):
    """Plays an episode in each of `envs` environments at once, up to `budget` steps in all.

    They join the backlog, and the loop learns from one after another, as if each were happening
    now. So the replay and the journal hold whole episodes, in the order of the step count.
    """

    catching_up = False

    def __init__(
        self, make_env: Callable[[], gymnasium.Env], budget: int, envs: int, vectorize: str
    ) -> None:
        super().__init__(make_env)
        self.budget, self._open = budget, partial(Instances, make_env, envs, vectorize)
        self._instances: Instances | None = None

    @property
    def plays_afresh(self) -> bool:
        return not self.backlog

    def play(
        self, agent: Agent, most: int, rng: np.random.Generator, explores: bool = True
    ) -> Iterator[Row]:
        self.playing = True
        if not self.backlog:
            self._collect(agent, most, rng, explores)
        for left in reversed(range(most)):
            row = self.backlog.popleft()
            self.steps += 1
            yield row._replace(truncated=row.truncated or not (left or row.terminated))
            if row.terminated or row.truncated:
                break
        self.playing = False

    def close(self) -> None:
        instances, self._instances = self._instances, None
        if instances:
            instances.close()

    def _collect(self, agent: Agent, most: int, rng: np.random.Generator, explores: bool) -> None:
        self._instances = self._instances or self._open()
        play, saved_at = Play(self._instances, agent, rng if explores else None), time.monotonic()
        seeds = iter(rng.integers(2**32, size=self._instances.count).tolist())
        try:
            for _ in range(most):
                if not play.advance(seeds, self.budget - self.steps - play.steps):
                    break
                if time.monotonic() > saved_at + SAVE_SECONDS:
                    self.unsaved.update(enumerate(play.rows(), self.steps))
                    for notify in self.on_delay:
                        notify()
                    saved_at = time.monotonic()
        finally:
            self.unsaved.update(enumerate(play.rows(), self.steps))
        self.backlog.extend(play.rows())

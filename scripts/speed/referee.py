"""Scores a learner's policy from time to time, off the clock, and ends its process."""

import json
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from vaml.envs import make_env, run_episodes


class Referee:
    """The clock is this process's CPU time and its finished children's, such as a compiler's."""

    def __init__(
        self, env: dict[str, Any], target: float, episodes: int, limit: float, result: str
    ) -> None:
        self.make_env = partial(make_env, **env)
        self.target, self.episodes, self.limit, self.result = target, episodes, limit, result
        self.off_clock = self.start_up = 0.0

    @property
    def seconds(self) -> float:
        return sum(os.times()[:4]) - self.off_clock

    def start(self) -> None:
        """Note that learning begins."""
        self.start_up = self.seconds

    def check(self, steps: int, policy: Callable[[], Any]) -> None:
        """End the process if `policy()` reaches the target, or if time has run out."""
        began = time.process_time()
        reached = self._reaches(policy(), steps)
        self.off_clock += time.process_time() - began
        if reached or self.seconds > self.limit:
            self.finish(steps, reached)

    def finish(self, steps: int, reached: bool) -> None:
        figures = {"seconds": self.seconds, "start_up": self.start_up, "steps": steps}
        Path(self.result).write_text(json.dumps(figures | {"reached": reached}))
        os._exit(0)

    def _reaches(self, policy: Any, seed: int) -> bool:
        """A fifth of the episodes come first, and rule out a policy that is far off."""
        first = run_episodes(self.make_env, policy, self.episodes // 5, 2 * seed).returns()
        if first.mean() < self.target - 0.25 * abs(self.target):
            return False
        rest = run_episodes(self.make_env, policy, self.episodes - len(first), 2 * seed + 1)
        return bool(first.sum() + rest.returns().sum() >= self.episodes * self.target)

"""The benchmark's tasks, each with the fixed controller that logs it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

Controller = Callable[[Any], Any]
LEVELS = ("none", "little", "much", "random")


class Heater(gymnasium.Env):
    """A jacketed tank with two product grades, four idle sensors and an over-temperature trip."""

    NAMES = (
        *("temp_C", "jacket_C", "feed_kg_h", "grade_B"),
        *("header_Pa", "vibration_mm_s", "humidity_pct", "line_V"),
    )
    TARGETS = 60.0, 70.0
    observation_space, action_space = Box(-np.inf, np.inf, (8,)), Box(0, 100, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        rng = self.np_random
        self.grade = int(rng.integers(2))
        self.temp, self.feed = self.TARGETS[self.grade] + rng.normal(0, 2), rng.normal(1000, 80)
        self.jacket, self.idle = self.temp + (self.temp - 20) / 3, rng.normal(size=4)
        return self._observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        rng, power = self.np_random, min(max(float(action[0]), 0), 100)
        cost = 0.1 * (self.temp - self.TARGETS[self.grade]) ** 2 + 0.01 * power
        flow = 3 * (self.jacket - self.temp)
        self.jacket += 0.1 * (power - flow)
        self.temp += 0.05 * (flow - self.feed / 1000 * (self.temp - 20)) + rng.normal(0, 0.05)
        self.feed += 0.05 * (1000 - self.feed) + rng.normal(0, 25)
        self.idle = 0.9 * self.idle + 0.436 * rng.normal(size=4)
        self.grade ^= rng.random() < 0.01
        tripped = bool(self.temp > 85)
        return self._observe(), -cost - 500 * tripped, tripped, False, {}

    def _observe(self) -> np.ndarray:
        idle = np.array([6e5, 2, 45, 400]) + np.array([2e4, 0.3, 8, 3]) * self.idle
        return np.array([self.temp, self.jacket, self.feed, self.grade, *idle], np.float32)


class Dam(gymnasium.Env):
    """Sells water at a drifting price. Storms come without warning, and an overflow is the end."""

    observation_space, action_space = Box(-np.inf, np.inf, (3,)), Box(0, 10, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.state = self.np_random.normal([50, 3, 1], [8, 0.5, 0.4])
        return self.state.astype(np.float32), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        rng, (level, inflow, price) = self.np_random, self.state
        release = min(max(float(action[0]), 0), 10, level)
        income = release * (price + rng.normal(0, 0.1)) * (0.5 + level / 100) - 0.04 * release**2
        inflow += 0.2 * (2.7 - inflow) + rng.normal(0, 0.2) + 3 * (rng.random() < 0.02)
        price += 0.2 * (1 - price) + rng.normal(0, 0.25)
        self.state = np.array([level + max(inflow, 0) - release, inflow, price])
        overflows = bool(self.state[0] > 100)
        return self.state.astype(np.float32), income - 50 * overflows, overflows, False, {}


def heat() -> Controller:
    """Proportional and integral, so the state does not explain all of its actions."""
    integral = 0.0

    def act(seen: np.ndarray) -> list[float]:
        nonlocal integral
        error = Heater.TARGETS[int(seen[3])] - seen[0]
        integral += error
        return [45 + error + 0.03 * integral]

    return act


def swing(seen: np.ndarray) -> list[float]:
    """Pumps energy in gently, and catches the pendulum near the top."""
    cos, sin, speed = seen.tolist()
    if cos > 0.9:
        return [-8 * sin - 1.5 * speed]
    return [np.clip(-0.1 * speed * (0.5 * speed**2 + 15 * (cos - 1)), -1, 1)]


def reach(seen: np.ndarray) -> np.ndarray:
    """A soft spring from the fingertip to the target, with damping."""
    shoulder, elbow = np.arctan2(seen[2:4], seen[:2])
    upper, fore = (np.array([-np.sin(x), np.cos(x)]) for x in (shoulder, shoulder + elbow))
    return -0.15 * np.array([upper + fore, fore]) @ seen[8:10] - 0.01 * seen[6:8]


def balance(seen: np.ndarray) -> int:
    """Pushes towards the lean, with too little damping."""
    return int(seen[2] + 0.02 * seen[3] > 0)


def skate(square: int) -> int:
    """Avoids the holes of the upper rows, and heads straight for the goal below."""
    return int("0303000021100220"[square])


class Task(NamedTuple):
    make: Callable[[], gymnasium.Env]
    controller: Callable[[], Controller]  # A new one for each episode.
    dither: tuple[float, float]  # Little and much: a standard deviation, or a share of the steps.


def _limited(plant: type[gymnasium.Env], steps: int) -> Callable[[], gymnasium.Env]:
    spec = gymnasium.envs.registration.EnvSpec(f"{plant.__name__}-v0", plant)  # type: ignore[arg-type]
    return lambda: gymnasium.make(spec, steps, disable_env_checker=True)


TASKS = {
    "heater": Task(_limited(Heater, 120), heat, (1, 10)),
    "dam": Task(_limited(Dam, 100), lambda: lambda seen: [3 + 0.1 * (seen[0] - 50)], (0.3, 1.5)),
    "pendulum": Task(lambda: gymnasium.make("Pendulum-v1"), lambda: swing, (0.1, 0.6)),
    "reacher": Task(lambda: gymnasium.make("Reacher-v5"), lambda: reach, (0.02, 0.1)),
    "cartpole": Task(lambda: gymnasium.make("CartPole-v1"), lambda: balance, (0.05, 0.3)),
    "frozenlake": Task(lambda: gymnasium.make("FrozenLake-v1"), lambda: skate, (0.05, 0.3)),
}


class Dithered:
    """A task's controller as it is logged at one of the `LEVELS`."""

    def __init__(self, task: Task, level: str, actions: Any, rng: np.random.Generator) -> None:
        self.task, self.level, self.actions, self.rng = task, level, actions, rng
        self.dither = dict(zip(LEVELS, (0, *task.dither, 1), strict=True))[level]
        self.reset()

    def reset(self) -> None:
        self.controller = self.task.controller()

    def act(self, seen: Any) -> Any:
        rng, actions = self.rng, self.actions
        if isinstance(actions, Discrete):
            return rng.integers(actions.n) if rng.random() < self.dither else self.controller(seen)
        if self.level == "random":
            return rng.uniform(actions.low, actions.high).astype(np.float32)
        action = self.controller(seen) + rng.normal(0, self.dither, actions.shape)
        return action.clip(actions.low, actions.high).astype(np.float32)

"""Policies in small environments whose return distributions are known, for the return studies."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from scipy import sparse

from vaml.data import Episodes
from vaml.envs import make_env, run_episodes
from vaml.envs.gridworld import GridWorld
from vaml.planners import FiniteMDP

Step = tuple[np.ndarray, np.ndarray, np.ndarray]  # Next states, rewards, terminations.


class Truth(NamedTuple):
    """The `cdf [S, X]` of the return from `states`, on an even `grid [X]`, with visit `weights`."""

    states: np.ndarray
    weights: np.ndarray
    grid: np.ndarray
    cdf: np.ndarray

    def wasserstein(self, cdf: np.ndarray) -> float:
        return float(self.weights @ np.abs(cdf - self.cdf).sum(1) * (self.grid[1] - self.grid[0]))

    def cvar_error(self, cdf: np.ndarray, level: float = 0.1) -> float:
        gaps = (cdf.clip(max=level) - self.cdf.clip(max=level)).sum(1) / level
        return float(self.weights @ np.abs(gaps) * (self.grid[1] - self.grid[0]))


class Simulated(ABC):
    """A policy's steps, for many episodes at once."""

    gamma = 0.99

    @abstractmethod
    def start(self, count: int, rng: np.random.Generator) -> np.ndarray: ...

    @abstractmethod
    def step(self, states: np.ndarray, rng: np.random.Generator) -> Step: ...

    def log(self, episodes: int, seed: int, limit: int | None = None) -> Episodes:
        rng = np.random.default_rng(seed)
        running, states = np.arange(episodes), self.start(episodes, rng)
        rows: list[tuple[np.ndarray, ...]] = []
        while len(running) and len(rows) != limit:
            next_states, rewards, ended = self.step(states, rng)
            cut = ~ended & (len(rows) + 1 == limit)
            rows.append((running, states, rewards, next_states, ended, cut))
            running, states = running[~ended], next_states[~ended]
        episode, *columns = map(np.concatenate, zip(*rows, strict=True))
        order = np.argsort(episode, kind="stable")
        states, rewards, next_states, ended, cut = (column[order] for column in columns)
        return Episodes(states, None, rewards, next_states, ended, cut)

    def returns(self, states: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The return of one rollout from each state."""
        running, returns, discount = np.arange(len(states)), np.zeros(len(states)), 1.0
        while len(running) and discount > 1e-3:
            states, rewards, ended = self.step(states, rng)
            returns[running] += discount * rewards
            running, states, discount = running[~ended], states[~ended], discount * self.gamma
        return returns


class ToyText(Simulated):
    """The optimal policy with ε = 0.1 in a Gymnasium table. Returns lie within `span`."""

    def __init__(self, env_id: str, span: tuple[float, float]) -> None:
        env: Any = gymnasium.make(env_id).unwrapped
        self.span, self.starts = span, env.initial_state_distrib
        q_values = FiniteMDP.from_env(env).value_iteration(self.gamma).numpy()
        greedy = (q_values >= q_values.max(1, keepdims=True) - 1e-8).argmax(1)
        policy = 0.1 / q_values.shape[1] + 0.9 * np.eye(q_values.shape[1])[greedy]
        rows = [
            [(policy[state, a] * p, *rest) for a, entries in row.items() for p, *rest in entries]
            for state, row in env.P.items()
        ]
        width = max(map(len, rows))
        table = np.array([row + [(0, 0, 0, 1)] * (width - len(row)) for row in rows], float)
        self.chances, self.rewards = table[..., 0], table[..., 2]
        self.successors, self.ends = table[..., 1].astype(int), table[..., 3] > 0

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(len(self.starts), count, p=self.starts)

    def step(self, states: np.ndarray, rng: np.random.Generator) -> Step:
        entry = states, (self.chances[states].cumsum(1) > rng.random((len(states), 1))).argmax(1)
        return self.successors[entry], self.rewards[entry], self.ends[entry]

    @cached_property
    def truth(self) -> Truth:
        """By iterating F(x | s) = E[F((x - r) / γ | s')] on the true table."""
        grid, count = np.linspace(*self.span, 8001), len(self.starts)
        moves = {}
        for reward in np.unique(self.rewards[~self.ends]):
            taken = ~self.ends & (self.rewards == reward)
            entries = self.chances[taken], (taken.nonzero()[0], self.successors[taken])
            moves[reward] = sparse.csr_array(entries, shape=(count, count))
        flow = np.sum([matrix.toarray() for matrix in moves.values()], 0)
        visits = np.linalg.solve(np.eye(count) - flow.T, self.starts)
        states = np.flatnonzero(visits > 1e-12)

        paid = self.rewards[states, :, None] <= grid
        terminal = np.einsum("se,sex->sx", (self.chances * self.ends)[states], paid)
        cdf, change = np.ones_like(terminal), 1.0
        while change > 1e-6:
            before, cdf = cdf, terminal.copy()
            for reward, matrix in moves.items():
                earlier = (grid - reward) / self.gamma
                cdf += matrix[states][:, states] @ [np.interp(earlier, grid, f) for f in before]
            change = np.abs(cdf - before).max()
        return Truth(states, visits[states] / visits[states].sum(), grid, cdf)


class Grid:
    """The uniform policy in the paper's GridWorld."""

    gamma = 0.98

    def log(self, episodes: int, seed: int, limit: int | None = None) -> Episodes:
        rng = np.random.default_rng(seed)
        make = partial(make_env, "vaml/GridWorld-v0", time_limit=limit)
        return run_episodes(make, lambda _: rng.integers(3), episodes, seed)

    @cached_property
    def truth(self) -> Truth:
        grid = np.linspace(-1.1, 1.1, 8001)
        return Truth(np.arange(16), np.full(16, 1 / 16), grid, GridWorld().return_cdf(grid, 0.98))


class Control(Simulated):
    """Continuous states. The truth is many rollouts from each of 300 on-policy states."""

    span: tuple[float, float]
    limit: int | None = None
    rollouts = 2000

    @cached_property
    def truth(self) -> Truth:
        rng = np.random.default_rng(10**6)
        origins = rng.choice(self.log(500, 10**6, self.limit).observations, 300)
        grid = np.linspace(*self.span, 1001)
        returns = self.returns(origins.repeat(self.rollouts, 0), rng)
        cdf = np.array([empirical_cdf(row, grid) for row in returns.reshape(300, -1)])
        return Truth(origins, np.full(300, 1 / 300), grid, cdf)


class CartPole(Control):
    """CartPole-v1, acting at random with probability 0.7 and else towards the pole's lean."""

    span = (0.0, 100.0)

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return rng.uniform(-0.05, 0.05, (count, 4))

    def step(self, states: np.ndarray, rng: np.random.Generator) -> Step:
        _, speed, angle, spin = states.T
        push_right = rng.random(len(states)) < 0.35 + 0.3 * (angle + 0.5 * spin > 0)
        sin, cos = np.sin(angle), np.cos(angle)
        push = (np.where(push_right, 10, -10) + 0.05 * spin**2 * sin) / 1.1
        torque = (9.8 * sin - cos * push) / (0.5 * (4 / 3 - 0.1 * cos**2 / 1.1))
        states = states + 0.02 * np.stack(
            [speed, push - 0.05 * torque * cos / 1.1, spin, torque], 1
        )
        ended = (np.abs(states[:, 0]) > 2.4) | (np.abs(states[:, 2]) > np.radians(12))
        return states, np.ones(len(states)), ended


class Pendulum(Control):
    """Pendulum-v1 with uniformly random torque. Its episodes only ever truncate."""

    span, limit, rollouts = (-1200.0, 0.0), 200, 300

    def start(self, count: int, rng: np.random.Generator) -> np.ndarray:
        angle = rng.uniform(-np.pi, np.pi, count)
        return np.stack([np.cos(angle), np.sin(angle), rng.uniform(-1, 1, count)], 1)

    def step(self, states: np.ndarray, rng: np.random.Generator) -> Step:
        cos, sin, spin = states.T
        angle, torque = np.arctan2(sin, cos), rng.uniform(-2, 2, len(states))
        rewards = -(angle**2 + 0.1 * spin**2 + 0.001 * torque**2)
        spin = (spin + 0.05 * (15 * sin + 3 * torque)).clip(-8, 8)
        angle = angle + 0.05 * spin
        return np.stack([np.cos(angle), np.sin(angle), spin], 1), rewards, np.zeros_like(cos, bool)


Task = ToyText | Grid | Control
TASKS: dict[str, Callable[[], Task]] = {
    "GridWorld": Grid,
    "FrozenLake": partial(ToyText, "FrozenLake8x8-v1", (-0.05, 1.05)),
    "CliffWalking": partial(ToyText, "CliffWalking-v1", (-1200, 0)),
    "Taxi": partial(ToyText, "Taxi-v4", (-130, 22)),
    "CartPole": CartPole,
    "Pendulum": Pendulum,
}


def empirical_cdf(samples: np.ndarray, grid: np.ndarray) -> np.ndarray:
    return np.searchsorted(np.sort(samples), grid, side="right") / len(samples)


def logged_returns(episodes: Episodes, gamma: float) -> np.ndarray:
    """The discounted reward from each row to the end of its episode, cut short or not."""
    returns, ends = episodes.rewards.copy(), episodes.ends
    for row in np.flatnonzero(~ends)[::-1]:
        returns[row] += gamma * returns[row + 1]
    return returns

"""Small operations problems, each given by a table of outcomes, so that it can be solved exactly.

Use them as `env.id=scripts.operations.tasks:Inventory-v0`.
"""

from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete, MultiDiscrete
from scipy.stats import poisson

State = tuple[int, ...]


class Outcome(NamedTuple):
    probability: float
    state: State
    reward: float
    terminated: bool


class Task(gymnasium.Env):
    """An environment that draws each step from `outcomes`."""

    start: State
    observation_space: MultiDiscrete
    action_space: Discrete

    def __init__(self) -> None:
        self.table = cache(lambda state, action: list(self.outcomes(state, action)))

    def outcomes(self, state: State, action: int) -> Iterable[Outcome]:
        raise NotImplementedError

    def allowed(self, state: State) -> np.ndarray:
        return np.ones(self.action_space.n, bool)

    def action_masks(self) -> np.ndarray:
        """The present mask, where sb3-contrib looks for it."""
        return self.allowed(self.state)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self.state = self.start
        return np.array(self.state), {"action_mask": self.action_masks().astype(np.int8)}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if not self.action_masks()[action]:
            raise ValueError(f"The action {action} is masked at {self.state}.")
        outcomes = self.table(self.state, int(action))
        totals = np.cumsum([outcome.probability for outcome in outcomes])
        drawn = outcomes[totals.searchsorted(self.np_random.random() * totals[-1])]
        self.state = drawn.state
        info = {"action_mask": self.action_masks().astype(np.int8)}
        return np.array(self.state), float(drawn.reward), drawn.terminated, False, info


class Inventory(Task):
    """Twenty days of ordering, with a demand of about 4 and, one day in twenty, of about 14.

    The state is the stock and the days left. An order costs 10, and 2 a unit; a unit costs 0.5 a
    night, and a lost sale 8. An order past the capacity of 20 is masked.
    """

    start, observation_space, action_space = (0, 20), MultiDiscrete([21, 21]), Discrete(21)
    DEMAND = 0.95 * poisson.pmf(np.arange(45), 4) + 0.05 * poisson.pmf(np.arange(45), 14)

    def allowed(self, state: State) -> np.ndarray:
        return np.arange(21) + state[0] <= 20

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        stock, days = state
        for demand, probability in enumerate(self.DEMAND):
            left = stock + action - demand
            cost = 10 * (action > 0) + 2 * action + 0.5 * max(left, 0) + 8 * max(-left, 0)
            yield Outcome(probability, (max(left, 0), days - 1), -cost, days == 1)


def rule(observation: Any) -> int:
    """The inventory's textbook rule: at a stock of 3 or less, order up to 16."""
    return int(16 - observation[0]) if observation[0] <= 3 else 0


class Queue(Task):
    """Admit or refuse each job, by its fee and the queue's length. A full queue masks admission.

    A job leaves with probability 0.4 in each step, and costs 0.3 a step until then. The day ends
    with probability 0.02.
    """

    start, observation_space, action_space = (0, 0), MultiDiscrete([11, 4]), Discrete(2)
    FEES, ARRIVALS = (1, 2, 4, 8), (0.4, 0.3, 0.2, 0.1)

    def allowed(self, state: State) -> np.ndarray:
        return np.array([True, state[0] < 10])

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        for served, chance in enumerate((0.6, 0.4)):
            waiting = max(state[0] + action - served, 0)
            reward = action * self.FEES[state[1]] - 0.3 * waiting
            for kind, share in enumerate(self.ARRIVALS):
                yield Outcome(0.98 * chance * share, (waiting, kind), reward, False)
            yield Outcome(0.02 * chance, (waiting, 0), reward, True)


class Pricing(Task):
    """Sell 15 seats in 12 days, at one of ten prices a day. The state is seats and days left."""

    start, observation_space, action_space = (15, 12), MultiDiscrete([16, 13]), Discrete(10)

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        (seats, days), price = state, 4 + 2 * action
        rate = 6 * np.exp(-price / 8)
        for sold in range(seats + 1):
            chance = poisson.pmf(sold, rate) if sold < seats else poisson.sf(sold - 1, rate)
            yield Outcome(
                chance, (seats - sold, days - 1), price * sold, days == 1 or sold == seats
            )


class Route(Task):
    """Five legs. The slow road costs 4. The fast one costs 1, but 30 one time in twenty."""

    start, observation_space, action_space = (5,), MultiDiscrete([6]), Discrete(2)

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        for chance, cost in [(0.95, 1), (0.05, 30)] if action else [(1.0, 4)]:
            yield Outcome(chance, (state[0] - 1,), -cost, state[0] == 1)


class Recovery(Task):
    """A contract pays 20, but one time in ten nothing. Then a venture may win 20, or lose 20.

    The state does not show what the contract paid. The best CVaR ventures only after it failed.
    """

    start, observation_space, action_space = (2,), MultiDiscrete([3]), Discrete(2)

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        venture = [(0.75, 20), (0.25, -20)] if action else [(1.0, 0)]
        for chance, reward in [(0.9, 20), (0.1, 0)] if state[0] == 2 else venture:
            yield Outcome(chance, (state[0] - 1,), reward, state[0] == 1)


class Newsvendor(Task):
    """On each of two days, buy up to nine papers at 2 and sell them at 6. About five are wanted."""

    start, observation_space, action_space = (2,), MultiDiscrete([3]), Discrete(10)

    def outcomes(self, state: State, action: int) -> Iterator[Outcome]:
        for demand, chance in enumerate(poisson.pmf(np.arange(30), 5)):
            reward = 6 * min(demand, action) - 2 * action
            yield Outcome(chance, (state[0] - 1,), reward, state[0] == 1)


TASKS = {task.__name__: task for task in (Inventory, Queue, Pricing, Route, Recovery, Newsvendor)}
for name in TASKS:
    gymnasium.register(f"{name}-v0", f"{__name__}:{name}")


class Unmasked(gymnasium.Wrapper):
    """Withholds an environment's action masks."""

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        return self.env.reset(**options)[0], {}

    def step(self, action: Any) -> tuple[Any, Any, bool, bool, dict[str, Any]]:
        return *self.env.step(action)[:4], {}


def unmasked_taxi() -> gymnasium.Env:
    return Unmasked(gymnasium.make("Taxi-v4").unwrapped)


gymnasium.register("UnmaskedTaxi-v0", f"{__name__}:unmasked_taxi", max_episode_steps=200)

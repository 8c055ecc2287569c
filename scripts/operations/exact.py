"""Exact scores on the operations tasks, by dynamic programming."""

from collections import defaultdict
from collections.abc import Callable
from functools import cache, reduce

import numpy as np
import torch

from scripts.operations.tasks import State, Task
from vaml import Agent
from vaml.maxent import ReturnDistribution
from vaml.planners.mdp import FiniteMDP
from vaml.planners.risk import RiskAverse

Policy = Callable[[State, np.ndarray], np.ndarray]
"""The action at one state, for each of several sums of the rewards so far."""

_STEP, _REACH = 0.5, 4000  # Returns are multiples of the first, and at most so many of them.
_LONGEST = 2000


def states_of(task: Task) -> list[State]:
    return list(np.ndindex(*task.observation_space.nvec))


def as_policy(agent: Agent, task: Task) -> Policy:
    def choose(state: State, earned: np.ndarray) -> np.ndarray:
        states, sums = torch.tensor([state] * len(earned)).float(), torch.tensor(earned).float()
        if isinstance(agent.planner, RiskAverse):
            states = agent.planner.with_budgets(states, sums, torch.ones_like(sums))
        allowed = torch.tensor(task.allowed(state)).expand(len(states), -1)
        return agent.planner.act_among(agent.world, states, allowed)[:, 0].long().numpy()

    return choose


def mdp_of(task: Task) -> FiniteMDP:
    """States with no days left are never reached. Their steps just end."""
    index = {state: place for place, state in enumerate(states_of(task))}
    rewards = np.full((len(index), task.action_space.n), -np.inf)
    moves = np.zeros((*rewards.shape, len(index)))
    for state, row in index.items():
        for action in np.flatnonzero(task.allowed(state)).tolist():
            outcomes = task.table(state, action)
            rewards[row, action] = sum(x.probability * x.reward for x in outcomes)
            for outcome in outcomes:
                if not outcome.terminated and outcome.state in index:
                    moves[row, action, index[outcome.state]] += outcome.probability
    return FiniteMDP(torch.from_numpy(rewards), torch.from_numpy(moves))


def best_for_the_mean(task: Task, mdp: FiniteMDP) -> Policy:
    actions = mdp.value_iteration(1.0, steps=_LONGEST).argmax(-1).view(*task.observation_space.nvec)
    return lambda state, earned: np.full(len(earned), int(actions[state]))


def mean_return(task: Task, mdp: FiniteMDP, policy: Policy) -> float:
    """That of a policy that ignores what it has earned."""
    states = states_of(task)
    chosen = list(range(len(states))), [int(policy(state, np.zeros(1))[0]) for state in states]
    moves = mdp.transitions[chosen]
    values = torch.linalg.solve(torch.eye(len(states)).to(moves) - moves, mdp.rewards[chosen])
    return float(values[states.index(task.start)])


def return_distribution(task: Task, policy: Policy) -> ReturnDistribution:
    """Follows the distribution of state and earnings to the end of a task of bounded length."""
    atoms = _STEP * np.arange(-_REACH, _REACH + 1)
    running, ended = {task.start: 1.0 * (atoms == 0)}, np.zeros(len(atoms))
    while running:
        following: dict[State, np.ndarray] = defaultdict(lambda: np.zeros(len(atoms)))
        for state, masses in running.items():
            places = np.flatnonzero(masses > 1e-13)
            actions = policy(state, atoms[places]) if len(places) else places
            for action in np.unique(actions).tolist():
                taken = places[actions == action]
                for chance, after, reward, terminated in task.table(state, action):
                    goal = ended if terminated else following[after]
                    goal[taken + round(reward / _STEP)] += chance * masses[taken]
        running = following
    return ReturnDistribution(torch.from_numpy(atoms), torch.from_numpy(ended))


def best_cvar(task: Task, level: float) -> float:
    """max_b b - min_π E[(b - G)⁺] / level, over all policies that know their history."""
    budgets = _STEP * np.arange(-_REACH, _REACH + 1)

    def after_taking(state: State, action: int) -> np.ndarray:
        total: np.ndarray = np.zeros(len(budgets))
        for chance, after, reward, ended in task.table(state, action):
            later: np.ndarray = budgets.clip(0) if ended else shortfall(after)
            total += chance * np.interp(budgets - reward, budgets, later)
        return total

    @cache
    def shortfall(state: State) -> np.ndarray:
        actions = np.flatnonzero(task.allowed(state)).tolist()
        return reduce(np.minimum, [after_taking(state, action) for action in actions])

    return float((budgets - shortfall(task.start) / level).max())

"""The studies' simulators and truths, on which the published errors rest."""

import gymnasium
import numpy as np
import pytest

from scripts.returns import accuracy, tasks
from vaml.maxent import fit_returns


def test_cartpole_steps_are_gymnasiums():
    log, env = tasks.CartPole().log(3, 0), gymnasium.make("CartPole-v1").unwrapped
    for state, following, ended in zip(
        log.observations, log.next_observations, log.terminated, strict=True
    ):
        env.reset(seed=0)
        env.state = state
        observation, _, terminated, _, _ = env.step(int(following[1] > state[1]))
        assert observation == pytest.approx(following, abs=1e-6)
        assert terminated == ended


def test_pendulum_steps_are_gymnasiums():
    task, env = tasks.Pendulum(), gymnasium.make("Pendulum-v1").unwrapped
    for seed in range(10):
        state, _ = env.reset(seed=seed)
        following, reward, _ = task.step(state[None], np.random.default_rng(seed))
        observation, paid, *_ = env.step(np.random.default_rng(seed).uniform(-2, 2, 1))
        assert [*observation, paid] == pytest.approx([*following[0], *reward], abs=1e-5)


def test_the_computed_truth_agrees_with_rollouts():
    task = tasks.TASKS["CliffWalking"]()
    returns, truth = task.returns(np.full(300_000, 36), np.random.default_rng(0)), task.truth
    gap = tasks.empirical_cdf(returns, truth.grid) - truth.cdf[truth.states == 36]
    assert np.abs(gap).sum() * np.diff(truth.grid)[0] < 0.01 * abs(returns.mean())


def test_the_default_beats_histograms_and_the_papers_method():
    task = tasks.Grid()
    log, truth = task.log(200, 0), task.truth
    error = truth.wasserstein(accuracy.model_cdf(fit_returns(log, task.gamma), truth))
    assert all(
        error < 0.7 * truth.wasserstein(cdf) for _, cdf in accuracy.discrete(log, 0.98, truth)
    )

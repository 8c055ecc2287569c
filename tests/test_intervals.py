"""Estimates and their intervals, against closed forms and SciPy."""

import numpy as np
import pytest
from scipy import stats

from vaml.intervals import Estimate, estimate, interquartile_mean


def test_the_mean_and_the_paired_difference_have_students_interval():
    first, second = np.random.default_rng(0).normal(size=(2, 12))
    for found, test in [
        (estimate(first), stats.ttest_1samp(first, 0)),
        (estimate(first, baseline=second), stats.ttest_rel(first, second)),
    ]:
        ends = found.value - found.interval, found.value + found.interval
        assert ends == pytest.approx(tuple(test.confidence_interval()))


def test_the_cvar_counts_a_share_of_the_return_at_its_edge():
    returns = np.array([5.0, -10, 3, -4, 0, 1, 2, 9, 8, 7])
    assert estimate(returns, 0.25).value == pytest.approx((-10 - 4 + 0.5 * 0) / 2.5)
    assert estimate(returns, 0.15).value == pytest.approx((-10 - 0.5 * 4) / 1.5)
    assert estimate(returns, 0.1) == (-10, None)
    assert estimate(returns + 3, 0.3, baseline=returns) == pytest.approx((3, 0), abs=1e-9)


def test_the_interval_of_a_skewed_cvar_covers_the_truth(monkeypatch):
    monkeypatch.setattr("vaml.intervals._RESAMPLES", 100)
    truth, rng = np.log(0.1) - 1, np.random.default_rng(0)  # Of an exponential cost.
    found = [estimate(-rng.exponential(size=100), 0.1) for _ in range(200)]
    assert 0.91 < np.mean([abs(value - truth) < margin for value, margin in found]) < 0.99


def test_the_interquartile_mean_is_scipys_with_runs_drawn_within_tasks():
    tasks = np.random.default_rng(0).normal(size=(4, 10)) + np.arange(4)[:, None]

    def trimmed(*tasks, axis):
        return stats.trim_mean(np.concatenate(tasks, axis), 0.25, axis)

    ends = stats.bootstrap(tuple(tasks), trimmed, method="percentile").confidence_interval
    value, *found = interquartile_mean(list(tasks))
    assert value == pytest.approx(trimmed(*tasks, axis=0))
    assert found == pytest.approx(ends, abs=0.04)


def test_each_task_weighs_the_same_and_one_seed_has_no_interval():
    assert interquartile_mean([np.zeros(2), np.ones(30)]) == pytest.approx((0.5, 0.5, 0.5))
    assert np.isnan(interquartile_mean([np.zeros(1), np.arange(5.0)])[1:]).all()
    assert str(Estimate(-150.123, None)) == "-150.12 ± unknown"

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces

import vaml
from vaml import storage
from vaml.data import Episodes
from vaml.errors import VamlError
from vaml.maxent import cell_table, fit_paper, fit_returns
from vaml.maxent.estimate import estimators
from vaml.spaces import Codec

GAMMA, STATES = 0.9, np.arange(5)


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(estimators, "_TREES", 6)
    monkeypatch.setattr(estimators, "_DRAFT_TREES", 1)


def moments_of(states, rewards, following, ended, weights):
    """The mean and standard deviation of each state's return, by two linear solves."""
    leaving = (states == STATES[:, None]) * weights
    leaving = leaving / leaving.sum(1, keepdims=True)
    arriving = (following[:, None] == STATES) * ~ended[:, None]
    mean = np.linalg.solve(np.eye(5) - GAMMA * leaving @ arriving, leaving @ rewards)
    paid = leaving @ (rewards**2 + 2 * GAMMA * rewards * (arriving @ mean))
    square = np.linalg.solve(np.eye(5) - GAMMA**2 * leaving @ arriving, paid)
    return mean, np.sqrt(square - mean**2)


def true_moments():
    states, right = np.tile(STATES, 2), np.repeat([True, False], 5)
    ended = right & (states == 4)
    following = (states + np.where(right, 1, -1)).clip(0, 4)
    return moments_of(states, np.where(ended, 5.0, right), following, ended, 0.4 + 0.2 * right)


def as_vectors(episodes):
    now, then = episodes.observations, episodes.next_observations
    return replace(episodes, observations=now[:, None] / 4, next_observations=then[:, None] / 4)


def one_step(states, rewards, **details):
    ended = np.ones(len(rewards), bool)
    return Episodes(states, None, np.array(rewards, float), states, ended, ~ended, **details)


@pytest.mark.parametrize("noise", [0, 0.5])
def test_bellman_solves_the_logged_chain(walk, noise):
    log = walk(60)
    log = replace(log, rewards=log.rewards + np.random.default_rng(0).normal(0, noise, len(log)))
    model = fit_returns(log, GAMMA, cells=1)
    assert model.estimator == "Bellman, for each state"
    mean, std = moments_of(log.observations, log.rewards, log.next_observations, log.terminated, 1)
    np.testing.assert_allclose(model.mean(STATES), mean, rtol=1e-5)
    np.testing.assert_allclose(model.std(STATES), std, rtol=0.01)


def test_the_sampled_bellman_estimate_agrees_with_the_exact_one(walk, monkeypatch):
    log = walk(60)
    exact = fit_returns(log, GAMMA, cells=1)
    monkeypatch.setattr(estimators, "_MOST_BELLMAN_WORK", 0)
    sampled = fit_returns(log, GAMMA, cells=1)
    assert sampled.estimator == exact.estimator
    np.testing.assert_allclose(sampled.mean(STATES), exact.mean(STATES), atol=0.02)
    np.testing.assert_allclose(sampled.cvar(STATES, 0.2), exact.cvar(STATES, 0.2), atol=0.06)


@pytest.mark.parametrize("logs_last_state", [True, False])
@pytest.mark.parametrize("variant", ["default", "monte carlo", "vectors"])
def test_truncated_episodes_are_completed(walk, variant, logs_last_state):
    log = walk(1500, limit=3)
    log = replace(log, has_next=~log.truncated | logs_last_state)
    log, states = (as_vectors(log), STATES[:, None] / 4) if variant == "vectors" else (log, STATES)
    model = fit_returns(log, GAMMA, markov=variant != "monte carlo", cells=5)
    mean, std = true_moments()
    np.testing.assert_allclose(model.mean(states), mean, atol=0.15)
    np.testing.assert_allclose(model.std(states), std, atol=0.1)


@pytest.mark.parametrize("vectors", [False, True])
def test_one_endless_cycle_gives_its_exact_values(vectors):
    states = np.arange(3000) % 2
    never = np.zeros(3000, bool)
    log = Episodes(states, None, 1.0 * states, 1 - states, never, never, np.arange(3000) < 2999)
    model = fit_returns(as_vectors(log) if vectors else log, GAMMA)
    query, values = [[0], [0.25]] if vectors else [0, 1], np.array([GAMMA, 1]) / (1 - GAMMA**2)
    np.testing.assert_allclose(model.quantile(query, 0.5), values, rtol=1e-4)


@pytest.mark.parametrize("limit", [None, 4])
@pytest.mark.parametrize("vectors", [False, True])
def test_answers_shift_and_scale_with_the_returns(walk, vectors, limit):
    log, states = walk(40, limit=limit), STATES
    if vectors:
        log, states = as_vectors(log), STATES[:, None] / 4
    moved = 1e3 * log.rewards - 7e4 * np.where(log.terminated, 1, 1 - GAMMA)
    before, after = fit_returns(log, GAMMA), fit_returns(replace(log, rewards=moved), GAMMA)
    assert np.array_equal(before.cell(states), after.cell(states))
    for query in (
        lambda model: model.mean(states),
        lambda model: model.quantile(states, 0.3),
        lambda model: model.cvar(states, 0.1),
    ):
        np.testing.assert_allclose((query(after) + 7e4) / 1e3, query(before), atol=1e-6)


def test_monte_carlo_is_chosen_when_states_hide_something():
    first = np.random.default_rng(0).integers(2, size=300)
    states = np.c_[first, np.full(300, 2)].ravel()  # State 2 pays according to where it came from.
    rewards, ended = np.c_[0 * first, 10.0 * first].ravel(), np.tile([False, True], 300)
    log = Episodes(states, None, rewards, np.full(600, 2), ended, np.zeros(600, bool))
    model = fit_returns(log, 1)
    assert model.estimator.startswith("Monte Carlo")
    assert model.mean([0, 1]).tolist() == pytest.approx([0, 10])


def test_cells_tell_risk_apart_at_equal_means():
    rng = np.random.default_rng(0)
    states = rng.integers(12, size=6000)
    model = fit_returns(one_step(states, rng.normal(0, 1 + 4 * (states % 2))), GAMMA)
    assert len(model.counts) == 2
    assert (
        len(set(model.cell(np.arange(0, 12, 2)))) == len(set(model.cell(np.arange(1, 12, 2)))) == 1
    )


def test_a_tree_finds_the_coordinate_that_matters_at_any_scale():
    rng = np.random.default_rng(0)
    states = 1e9 + rng.uniform(0, 1, (1000, 3))
    model = fit_returns(one_step(states, rng.normal(5 * (states[:, 1] > 1e9 + 0.3))), GAMMA)
    assert model.mean(1e9 + np.array([[0.5, 0.2, 0.5], [0.5, 0.4, 0.5]])) == pytest.approx(
        [0, 5], abs=0.2
    )
    assert cell_table(model)["states"].tolist() == [
        "state_1 <= 1000000000.3003",
        "1000000000.3003 < state_1",
    ]
    assert model.seen(1e9 + np.array([[0.5] * 3, [2.0] * 3])).tolist() == [True, False]


@pytest.mark.parametrize("fit", [fit_returns, fit_paper])
def test_unseen_states_get_the_pooled_distribution_and_can_be_told_apart(fit):
    model = fit(
        one_step(np.repeat([-3, 10**15], [300, 100]), np.repeat([-1, 1], [300, 100])), GAMMA
    )
    states = [-3, 10**15, 4]
    assert model.seen(states).tolist() == [True, True, False]
    assert model.cell(states).tolist() == [0, 1, -1]
    low, high, unseen = model.mean(states)
    assert unseen == pytest.approx(0.75 * low + 0.25 * high)


@pytest.mark.parametrize("rows", [1, 2, 50])
@pytest.mark.parametrize("reward", [0, -2.5])
@pytest.mark.parametrize("vectors", [False, True])
def test_constant_returns(rows, reward, vectors):
    log = one_step(np.arange(rows) % 3, np.full(rows, reward))
    model = fit_returns(as_vectors(log) if vectors else log, GAMMA)
    assert [model.mean([0]), model.quantile([0], 1), model.cvar([0], 0.1)] == [reward] * 3
    assert model.cdf([0, 0], [reward - 1e-6, reward]).tolist() == [0, 1]


@pytest.mark.parametrize("seed", range(24))
def test_any_small_log_gives_ordered_answers_within_reach(seed):
    rng = np.random.default_rng(seed)
    rows, gamma = rng.integers(1, 40), rng.choice([0, 0.5, 0.99])
    states = rng.integers(6, size=rows + 1) if seed % 3 else rng.normal(size=(rows + 1, 2))
    rewards = rng.standard_cauchy(rows).round(seed % 2) * 10.0 ** rng.integers(-8, 8)
    terminated, truncated, lost = rng.random((3, rows)) < rng.choice([0, 0.2, 1], (3, 1))
    log = Episodes(
        states[:-1], None, rewards, states[1:], terminated, truncated, ~(lost & truncated)
    )
    model = fit_returns(log, gamma)

    reach = np.abs(rewards).max() / (1 - gamma)
    answers = [model.quantile(states, 0), model.cvar(states, 0.3), model.mean(states)]
    ladder = np.broadcast_arrays(-reach, *answers, model.quantile(states, 1), reach)
    known = model.unknown(states) <= 0.05
    assert (np.diff(ladder, axis=0)[:, known] >= -1e-6 * reach).all()
    assert np.isnan(answers).tolist() == [(~known).tolist()] * 3
    assert cell_table(model)["count"].sum() == rows


def test_a_single_episode_is_taken_at_its_word():
    ended = np.array([False, False, True])
    log = Episodes(np.arange(3), None, np.array([1.0, 2, 4]), np.arange(1, 4), ended, ended & False)
    assert fit_returns(log, 0.5).mean([0, 1, 2]).tolist() == pytest.approx([3, 4, 4])
    assert fit_returns(log, 0).mean([0, 1, 2]).tolist() == pytest.approx([1, 2, 4])


def test_dict_states():
    rng = np.random.default_rng(0)
    space = spaces.Dict(door=spaces.Discrete(2, start=5), x=spaces.Box(0, 1, (1,)))
    states = {"door": rng.integers(5, 7, 200), "x": rng.random((200, 1), np.float32)}
    model = fit_returns(one_step(states, states["door"], observation_space=space), GAMMA)
    assert model.mean({"door": np.array([6, 5]), "x": np.full((2, 1), 0.5)}) == pytest.approx(
        [6, 5]
    )


@pytest.mark.parametrize("vectors", [False, True])
def test_the_model_and_its_aggregation_survive_saving(walk, vectors, tmp_path):
    log, states, codec = walk(50), STATES, Codec(spaces.Discrete(6))
    if vectors:
        log, states, codec = as_vectors(log), STATES[:, None] / 4, Codec(spaces.Box(0, 1, (1,)))
    model = fit_returns(log, GAMMA, cells=3)
    model.save(tmp_path / "model")
    loaded = vaml.load_returns(tmp_path / "model")
    assert np.array_equal(loaded.cvar(states, 0.2), model.cvar(states, 0.2))
    assert cell_table(loaded).equals(cell_table(model))

    storage.save(tmp_path / "features", features=loaded.aggregation(codec))
    features = storage.load(tmp_path / "features", "features")
    indicators = features(codec.encode(states)[None])[0]
    assert torch.equal(indicators, torch.eye(3 if vectors else 4)[model.cell(states)])
    with pytest.raises(VamlError, match="same environment"):
        model.aggregation(Codec(spaces.Box(0, 1, (2,))))


def test_models_saved_by_the_first_version_still_load():
    folder = Path(__file__).parents[1] / "fixtures" / "returns"
    labels = vaml.load_returns(folder / "labels")
    assert labels.mean(["safe", "risky", "new"]).tolist() == pytest.approx([1, 2, 1.5])
    assert labels.cvar(["safe", "risky"], 0.5).tolist() == pytest.approx([1, -2])
    vectors = vaml.load_returns(folder / "vectors")
    assert vectors.mean([[0.0], [0.25]]).tolist() == pytest.approx([1, 2])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda log: fit_returns(log, 1.5), "gamma"),
        (lambda log: fit_returns(log, float("nan")), "gamma"),
        (lambda log: fit_returns(replace(log, terminated=log.terminated & False), 1), "gamma"),
        (lambda log: fit_returns(log, GAMMA, cells=0), "cells"),
        (lambda log: fit_paper(as_vectors(log), GAMMA), "discrete"),
        (lambda log: fit_returns(log, GAMMA).cvar([0], 0), "levels"),
        (lambda log: fit_returns(log, GAMMA).quantile([0], 10), "levels"),
        (lambda log: fit_returns(log, GAMMA).mean(["0"]), "integers"),
        (lambda log: fit_returns(log, GAMMA).cdf([0, 1], [1, 2, 3]), "one for each"),
        (lambda log: fit_returns(as_vectors(log), GAMMA).mean([[0, 1]]), r"\(N, 1\)"),
        (lambda log: fit_returns(as_vectors(log), GAMMA).mean([[0], [np.nan]]), "row 1"),
    ],
)
def test_bad_input_is_named(walk, call, message):
    with pytest.raises(VamlError, match=message):
        call(walk(1))

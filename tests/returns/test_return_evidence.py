"""Estimates admit what the log cannot tell."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import vaml
from vaml.data import Episodes, read_episodes
from vaml.errors import VamlError
from vaml.maxent import cell_table, fit_paper, fit_returns, state_table
from vaml.maxent.estimate import estimators

LOGS = Path(__file__).parents[1] / "data" / "logs"


@pytest.fixture(autouse=True)
def small_forests(monkeypatch):
    monkeypatch.setattr(estimators, "_TREES", 6)
    monkeypatch.setattr(estimators, "_DRAFT_TREES", 1)


def cut_episodes(states, rewards):
    """From `[episodes, steps, ...]` arrays, with every episode cut and no last state."""
    ends = np.tile(np.arange(rewards.shape[1]) == rewards.shape[1] - 1, len(rewards))
    states = states.reshape(len(ends), *states.shape[2:])
    return Episodes(
        states, None, rewards.ravel(), states, ends & False, ends, ends & False
    ).linked()


def as_vectors(log):
    now, then = log.observations[:, None] / 2, log.next_observations[:, None] / 2
    return replace(
        log, observations=now, next_observations=then, observation_space=None, labels=None
    )


def test_whole_amounts_are_interpolated():
    model = fit_returns(read_episodes(LOGS / "balances.csv"), 0.9)
    assert model.mean([1001, 99001]) == pytest.approx([1, 99], abs=2)


def test_one_visit_has_its_own_count_and_a_tail():
    table = state_table(fit_returns(read_episodes(LOGS / "rare_state.csv"), 0.9)).set_index("state")
    log = pd.read_csv(LOGS / "rare_state.csv").groupby("state")["reward"]
    assert table["count"].to_dict() == log.size().to_dict()
    # Half of the mass is 20 plus noise, whose lowest fifth lies 1.4 deviations down if normal.
    assert table.loc["rare", "cvar10"] == pytest.approx(20 - 1.4 * log.std().mean(), abs=1.5)
    assert table["mean"].tolist() == pytest.approx(log.mean().tolist(), abs=0.1)


def test_a_rare_state_in_a_log_without_chance_stays_exact():
    states, ended = np.repeat([0, 1, 2], [20, 20, 1]), np.ones(41, bool)
    model = fit_returns(Episodes(states, None, 3.0 * states, states, ended, ~ended), 0.9)
    assert model.cvar([0, 1, 2], 0.1).tolist() == pytest.approx([0, 3, 6])


@pytest.mark.parametrize("fit", [fit_returns, fit_paper])
def test_a_cut_with_nothing_to_continue_from_is_unknown(fit, tmp_path):
    fit(read_episodes(LOGS / "no_continuation.csv"), 0.99).save(tmp_path)
    model = vaml.load_returns(tmp_path)
    assert model.unknown(["trial", "vip"]).tolist() == pytest.approx([0.99, 0])
    assert model.mean(["trial", "vip"]) == pytest.approx([np.nan, 100], nan_ok=True)
    assert np.isnan([model.quantile(["trial"], 0.5), model.cvar(["trial"], 0.1)]).all()
    cells = cell_table(model)
    assert cells["states"].tolist() == ["vip", "trial"]
    assert cells["unknown"].tolist() == pytest.approx([0, 0.99])


def test_so_it_is_among_vectors():
    model = fit_returns(as_vectors(read_episodes(LOGS / "no_continuation.csv")), 0.99)
    assert model.mean([[0], [0.5]]) == pytest.approx([np.nan, 100], nan_ok=True, abs=0.1)


@pytest.mark.parametrize("vectors", [False, True])
@pytest.mark.parametrize("logs_last_state", [False, True])
def test_the_unknown_share_fades_with_the_discount(vectors, logs_last_state):
    log = cut_episodes(np.tile(np.arange(8), (30, 1)), np.ones((30, 8)))
    if logs_last_state:
        log = replace(log, next_observations=log.observations + 1, has_next=None)
    model = fit_returns(as_vectors(log) if vectors else log, 0.5)
    states = np.arange(8) / (1 + vectors)
    assert model.unknown(states) == pytest.approx(0.5 ** np.arange(8, 0, -1))
    assert model.mean(states) == pytest.approx([2] * 4 + [np.nan] * 4, nan_ok=True)


@pytest.mark.parametrize("markov", [False, True])
@pytest.mark.parametrize("vectors", [False, True])
def test_unlike_episodes_are_not_joined(markov, vectors):
    log, states = read_episodes(LOGS / "hidden_type.csv"), ["a"]
    if vectors:
        log, states = as_vectors(log), [[0]]
    model = fit_returns(log, 0.99, markov=markov)
    assert not model.markov
    assert model.cvar(states, 0.1) == pytest.approx(-100, abs=0.1)
    assert model.quantile(states, 0.6) == pytest.approx(100, abs=0.1)


def test_episodes_may_differ_in_where_they_go_alone():
    rng = np.random.default_rng(0)
    states = (rng.random((200, 60)) < np.tile([0.1, 0.9], 100)[:, None]).astype(int)
    model = fit_returns(cut_episodes(states, 1.0 * states), 0.99)
    assert not model.markov
    assert [*model.quantile([0], 0.45), *model.quantile([1], 0.55)] == pytest.approx(
        [10, 90], abs=4
    )


def test_a_state_that_depends_on_the_one_before_is_reported():
    first = np.random.default_rng(0).integers(2, size=300)
    states, rewards = np.c_[first, np.full(300, 2)].ravel(), np.c_[0 * first, first].ravel()
    log = Episodes(states, None, rewards, np.full(600, 2), states == 2, states < 0)
    assert not fit_returns(log, 0.9, cells=1).markov


@pytest.mark.parametrize("seed", range(6))
def test_markov_logs_pass(walk, seed):
    log = walk(10 * 3**seed, seed, limit=[None, 6][seed % 2])
    assert fit_returns(log, 0.9, cells=1).markov


def test_regions_have_the_files_names_and_enough_digits():
    model = fit_returns(read_episodes(LOGS / "region_names.csv"), 0.9)
    low, high = cell_table(model)["states"]
    name, bound = low.split(" <= ")
    assert (name, high) == ("state_2", f"{bound} < state_2")
    assert float(bound) == pytest.approx(100005, abs=0.1)
    assert model.mean({"state_2": [100009], "state_1": [0.5]}) == pytest.approx(10)


def test_numbers_and_labels_share_a_state(tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"grade": rng.choice(["A", "B", "C"], 90), "temp": rng.random(90)})
    log = frame.assign(episode=range(90), reward=5 * (frame["grade"] == "B"), terminated=True)
    log.to_csv(tmp_path / "log.csv")
    fit_returns(read_episodes(tmp_path / "log.csv", {"state": list(frame)}), 0.9).save(
        tmp_path / "a"
    )
    model = vaml.load_returns(tmp_path / "a")
    assert model.mean([["B", 0.5], ["C", 0.5]]) == pytest.approx([5, 0])
    assert model.mean(frame[["temp", "grade"]]) == pytest.approx(log["reward"].tolist())
    assert cell_table(model)["states"].iloc[-1] == "grade is B"
    with pytest.raises(VamlError, match="'D' is outside"):
        model.mean([["D", 0.5]])


def test_returns_need_rewards():
    log = read_episodes(LOGS / "no_reward.csv", {"reward": None, "terminated": None})
    with pytest.raises(VamlError, match="need rewards"):
        fit_returns(log, 0.9)

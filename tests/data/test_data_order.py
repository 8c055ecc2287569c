"""Rows are put in order, and no transition bridges a gap or a reset."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from vaml.data import read_episodes
from vaml.errors import VamlError
from vaml.maxent import fit_returns
from vaml.spaces import Codec

LOGS = Path(__file__).parent / "logs"
HEADER = "episode,state,reward,terminated"


def pairs(episodes):
    both = np.c_[episodes.observations, episodes.next_observations]
    return both[episodes.has_next].tolist()


def chain(name, readings):
    """One episode through states 0, 1, ..., with a column of these readings."""
    last = len(readings) - 1
    rows = (f"0,{i},1,{int(i == last)},{reading}" for i, reading in enumerate(readings))
    return f"{HEADER},{name}", *rows


@pytest.mark.parametrize(
    ("name", "step"), [("newest_first", "t"), ("shuffled", "timestep"), ("ids_two_ways", "step")]
)
def test_a_chain_has_its_value_in_any_order(name, step):
    episodes = read_episodes(LOGS / f"{name}.csv", {"step": step})
    assert episodes.ends.sum() == 10
    assert fit_returns(episodes, 0.9).mean(["a"]) == pytest.approx(0.9**4)


@pytest.mark.parametrize(("name", "step"), [("newest_first", "t"), ("shuffled", "timestep")])
@pytest.mark.parametrize("renamed", [None, "Zähler"])
def test_a_counter_that_contradicts_the_rows_is_named(read, name, step, renamed):
    text = (LOGS / f"{name}.csv").read_text().replace(f",{step},", f",{renamed or step},")
    with pytest.raises(VamlError, match=f"'{renamed or step}' is .* out of order"):
        read(text)


@pytest.mark.parametrize(
    ("name", "readings"),
    [
        ("logged", pd.date_range("2026-03-01", periods=5, freq="h")[[0, 2, 1, 3, 4]]),
        ("time_s", [0, 0.1, 0.3, 0.2, 0.4]),
        ("t", [0, 1, 2, 0, 1]),
    ],
)
def test_so_is_a_clock_and_an_unflagged_reset(read, name, readings):
    with pytest.raises(VamlError, match=f"'{name}' is .* out of order"):
        read(*chain(name, readings))
    assert len(pairs(read(*chain(name, readings), step=None))) == 4


@pytest.mark.parametrize(
    ("name", "readings"), [("lives", [3, 2, 1, 0]), ("time", [0.9, 0.1, 5.2, 0.3, 0.05])]
)
def test_a_countdown_or_a_duration_contradicts_nothing(read, name, readings):
    assert read(*chain(name, readings)).returns().tolist() == [len(readings)]


def test_newest_first_without_a_counter_is_refused(read):
    frame = pd.read_csv(LOGS / "newest_first.csv").drop(columns="t")
    with pytest.raises(VamlError, match="oldest step first"):
        read(frame.to_csv(index=False))


def test_gaps_are_counted_and_never_bridged():
    with pytest.warns(UserWarning, match="gaps: 10 in all, the first after line 3"):
        episodes = read_episodes(LOGS / "step_gap.csv")
    assert episodes.labels == ("a", "b", "d", "e")
    assert pairs(episodes) == [[0, 1], [2, 3]] * 10


@pytest.mark.parametrize("columns", [{}, {"step": "timestamp"}])
@pytest.mark.parametrize("form", ["%Y-%m-%dT%H:%M:%SZ", "%d.%m.%Y %H:%M", "%m/%d/%Y %I:%M %p"])
def test_a_clock_shows_gaps_too(read, form, columns):
    times = pd.date_range("2026-03-13 23:58", periods=6, freq="min").delete(3).strftime(form)
    with pytest.warns(UserWarning, match="'timestamp' has gaps: 1 in all"):
        assert pairs(read(*chain("timestamp", times), **columns)) == [[0, 1], [1, 2], [3, 4]]


def test_a_repeated_first_step_starts_no_episode(read):
    with pytest.raises(VamlError, match=r"line 3.*repeated rows"):
        read(*chain("step", [0, 0, 1]))


def test_half_precision_is_read_as_it_is(tmp_path):
    states = np.full((9, 2), 60_000, np.float16) / np.float16([1, 7e3])
    np.savez(
        tmp_path / "a.npz", obs=states, rews=np.ones(9), terminals=np.ones(9), step=[*range(9)]
    )
    assert read_episodes(tmp_path / "a.npz").observations.tolist() == states.tolist()


def test_irregular_times_have_no_gaps(read):
    times = np.random.default_rng(0).exponential(size=50).cumsum()
    assert read(*chain("time", times), step="time").returns().tolist() == [50]


def test_time_zones_are_compared_as_instants(read):
    times = ["2026-10-25 02:30+02:00", "2026-10-25 02:00+01:00", "2026-10-25 02:30+01:00"]
    assert pairs(read(*chain("step", times))) == [[0, 1], [1, 2]]


def test_an_ambiguous_date_needs_its_format(read):
    lines = chain("day", ["01/02/2026", "02/01/2026"])
    with pytest.raises(VamlError, match="day or the month could come first"):
        read(*lines, step="day")
    assert pairs(read(*lines, step="day", types={"day": "%m/%d/%Y"})) == [[0, 1]]


def test_a_counter_ends_episodes_that_have_no_ids(read):
    lines = "step,state,reward,terminated", "0,0,1,0", "1,1,2,0", "0,0,4,0", "1,1,8,1"
    assert read(*lines, episode=None).returns().tolist() == [3, 12]


def test_a_closing_row_gives_the_last_state():
    with pytest.warns(UserWarning, match="all count as cut short"):
        episodes = read_episodes(LOGS / "last_state_row.csv")
    assert pairs(episodes) == [[0.1, 0.2], [0.2, 0.3]]
    assert episodes.rewards.tolist() == [-1, 0]
    assert episodes.action_space == spaces.Discrete(2)
    ended = read_episodes(LOGS / "last_state_row.csv", {"terminated": True})
    assert (ended.terminated.tolist(), ended.truncated.any()) == ([False, True], False)


@pytest.mark.parametrize("ids", ["episode", None])
@pytest.mark.parametrize("flags", [("1", ""), ("0", "1"), ("1", "1")])
def test_the_end_flag_may_be_on_either_of_the_last_two_rows(read, flags, ids):
    rows = [f"{i},0,1,2,0,0\n{i},1,1,3,{flags[0]},0\n{i},2,,,{flags[1]}," for i in range(2)]
    episodes = read("episode,state,action,reward,terminated,truncated", *rows, episode=ids)
    assert pairs(episodes) == [[0, 1], [1, 2]] * 2
    assert episodes.terminated.tolist() == [False, True] * 2


def test_steps_with_missing_values_are_counted_and_left_out(read):
    cells = {5: ",1", 12: "12.5,NA", 20: "n/a,0"}
    rows = [f"0,{cells.get(i, f'{i}.5,1')},1,0" for i in range(30)]
    with pytest.warns(UserWarning, match="missing values: 3 in all, the first in line 7"):
        episodes = read("episode,state,action,reward,terminated", *rows)
    lost = {4, 5, 12, 19, 20}  # Step 11 still has its next state.
    assert pairs(episodes) == [[i + 0.5, i + 1.5] for i in range(29) if i not in lost]
    assert episodes.returns().tolist() == [5, 6, 7, 9]


def test_missing_values_may_not_hide_how_episodes_end(read):
    with pytest.raises(VamlError, match=r"line 32.*1 of the 1 terminal steps"):
        read(HEADER, *["0,0.5,1,0"] * 30, "0,,-500,1")


def test_a_share_of_the_steps_is_held_out_from_uneven_episodes():
    episodes = read_episodes(LOGS / "uneven_episodes.csv")
    training, held_out = episodes.transitions(*map(Codec, episodes.spaces())).split(0.1)
    assert (training.rows, held_out.rows) == (1800, 200)


@pytest.mark.parametrize("columns", [{}, {"step": "time"}])
def test_a_clock_may_start_again_with_each_episode(read, columns):
    rows = "0.001,0,1,0", "0.102,1,2,1", "0.003,0,4,0", "0.101,1,8,1"
    episodes = read("time,state,reward,terminated", *rows, episode=None, truncated=None, **columns)
    assert episodes.returns().tolist() == [3, 12]

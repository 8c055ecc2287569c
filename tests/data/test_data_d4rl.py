"""NPZ and HDF5 files with D4RL's names."""

import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from vaml.data import arrays, read_episodes
from vaml.errors import VamlError
from vaml.spaces import Codec

STATES = np.array([[0.0], [1], [2], [100], [101]])
LOG = {
    "observations": STATES,
    "actions": STATES / 101,
    "rewards": np.ones((5, 1)),
    "terminals": np.zeros((5, 1)),
    "timeouts": np.array([0, 0, 1, 0, 0]),
}


def write(path, **changes):
    stored = {key: value for key, value in (LOG | changes).items() if value is not None}
    if path.suffix == ".npz":
        np.savez(path, **stored)
    else:
        with h5py.File(path, "w") as file:
            file.update(stored)
    return path


@pytest.fixture(params=["log.npz", "log.hdf5"])
def read(request, tmp_path):
    return lambda columns=None, **changes: read_episodes(
        write(tmp_path / request.param, **changes), columns
    )


def pairs(episodes):
    transitions = episodes.transitions(*map(Codec, episodes.spaces()))
    return np.hstack([transitions.states, transitions.next_states]).tolist()


def test_no_next_state_comes_from_the_next_episode(read):
    assert pairs(read()) == [[0, 1], [1, 2], [100, 101]]


def test_logged_next_states_keep_every_row(read):
    assert pairs(read(next_observations=STATES + 1)) == np.hstack([STATES, STATES + 1]).tolist()


def test_a_reset_shows_in_next_states_without_timeouts(read):
    episodes = read(timeouts=None, next_observations=STATES + 1 + 1e-7)
    assert episodes.truncated.tolist() == [False, False, True, False, True]


def test_resets_that_cannot_be_seen_are_warned_of(read):
    with pytest.warns(UserWarning, match="neither 'timeouts' nor 'next_observations'"):
        read(timeouts=None)
    assert len(read({"truncated": None}, timeouts=None).returns()) == 1


def test_uneven_timeouts_split_but_neither_terminate_nor_set_a_limit(read):
    episodes = read(timeouts=np.array([1, 0, 0, 1, 0]))
    assert episodes.returns().tolist() == [1, 3, 1]
    assert not episodes.terminated.any()
    assert episodes.time_limit is None


def test_one_step_episodes(read):
    log = {key: value[:4] for key, value in LOG.items()}
    log |= {
        "terminals": [1, 1, 0, 1],
        "timeouts": None,
        "next_observations": [[9], [9], [100], [9]],
    }
    episodes = read(**log)
    assert (len(episodes.returns()), len(pairs(episodes))) == (3, 4)


def test_a_terminal_row_without_successor_stays_marked(read):
    episodes = read(terminals=LOG["timeouts"], timeouts=np.zeros(5))
    transitions = episodes.transitions(*map(Codec, episodes.spaces()))
    assert episodes.has_next.tolist() == [True, True, False, True, False]
    assert transitions.terminated.tolist() == [False, False, True, False]


def test_other_keys_are_mapped_or_left_alone(read):
    changes = {"rewards": None, "profit": np.arange(5), "algorithm": "SAC", "seed": 3}
    episodes = read({"reward": "profit"}, timeouts=None, truncations=LOG["timeouts"], **changes)
    assert episodes.returns().tolist() == [3, 7]


def test_an_hdf5_group_is_a_dict(tmp_path):
    path = write(tmp_path / "log.h5", observations=None, **{"observations/x": STATES})
    assert read_episodes(path).next_observations["x"].ravel().tolist() == [1, 2, 2, 101, 101]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"terminals": None}, "no key 'terminals'"),
        ({"terminals": np.zeros(4)}, "'terminals' has 4 rows.*row 4"),
        ({"timeouts": np.arange(5)}, "'timeouts' is 2 in row 2"),
        ({"rewards": np.array([0, 0, 0, np.nan, 0])}, "'rewards' is nan in row 3"),
        ({"rewards": 1.0}, "'rewards' must hold numbers, one row per step"),
    ],
)
def test_bad_arrays_name_key_and_row(read, changes, message):
    with pytest.raises(VamlError, match=message):
        read(**changes)


def test_pickles_are_never_opened(tmp_path):
    assert len(read_episodes(write(tmp_path / "log.npz", infos={"seed": 1}))) == 5
    with pytest.raises(VamlError, match="'observations' holds pickled objects"):
        read_episodes(write(tmp_path / "log.npz", observations={"x": STATES}))


def test_links_to_other_files_are_not_followed(tmp_path):
    link = h5py.ExternalLink(write(tmp_path / "other.h5"), "rewards")
    with pytest.raises(VamlError, match="'rewards' is a link"):
        read_episodes(write(tmp_path / "log.h5", rewards=link))


@pytest.mark.parametrize("shape", [(10**12, 1), (5, 10**12)])
def test_huge_declarations_are_refused_before_allocating(tmp_path, shape):
    hdf5, npz = (write(tmp_path / name, observations=None) for name in ("log.h5", "log.npz"))
    with h5py.File(hdf5, "a") as file:
        file.create_dataset("observations", shape, "f4", chunks=(1, 1))
    with zipfile.ZipFile(npz, "a") as archive, archive.open("observations.npy", "w") as file:
        header = {"descr": "<f4", "fortran_order": False, "shape": shape}
        np.lib.format.write_array_header_1_0(file, header)
    for path in (hdf5, npz):
        with pytest.raises(VamlError, match="the limit is 100,000,000 steps"):
            read_episodes(path)


def test_tables_have_the_same_limit(tmp_path, monkeypatch):
    monkeypatch.setattr(arrays, "MAX_STEPS", 2)
    frame = pd.DataFrame(0, range(3), ["episode", "state", "reward", "terminated", "truncated"])
    frame.to_parquet(tmp_path / "log.parquet")
    frame.to_csv(tmp_path / "log.csv")
    for name in ("log.parquet", "log.csv"):
        with pytest.raises(VamlError, match="declares 3 steps"):
            read_episodes(tmp_path / name)


@pytest.mark.parametrize("name", ["log.npz", "log.h5", "log.parquet"])
def test_a_damaged_file_says_so(tmp_path, name):
    path = write(tmp_path / name)
    path.write_bytes(path.read_bytes()[:600])
    with pytest.raises(VamlError, match=f"{name} is damaged"):
        read_episodes(path)


def test_missing_and_unknown_files_say_so(tmp_path):
    with pytest.raises(VamlError, match="There is no file"):
        read_episodes(tmp_path / "absent.npz")
    with pytest.raises(VamlError, match="Save it as CSV, Parquet"):
        read_episodes(write(tmp_path / "log.pkl"))


@pytest.mark.parametrize(
    ("columns", "marks"),
    [
        (None, {"episode_terminals": [0, 0, 1, 0, 1]}),
        (None, {"episode_starts": [True, False, False, True, False]}),
        ({"episode": "run"}, {"run": [7, 7, 7, 3, 3]}),
        ({"step": "t"}, {"t": [0, 1, 2, 0, 1]}),
        ({"terminated": "dones"}, {"dones": LOG["timeouts"], "timeouts": LOG["timeouts"]}),
    ],
)
def test_other_libraries_mark_ends_in_their_own_ways(read, columns, marks):
    episodes = read(columns, **({"timeouts": None} | marks))
    assert pairs(episodes) == [[0, 1], [1, 2], [100, 101]]
    assert not episodes.terminated.any()


@pytest.mark.parametrize("name", ["episode", "step", "state", "action", "truncated"])
def test_a_name_that_matches_nothing_is_refused(read, name):
    with pytest.raises(VamlError, match="no key 'run'"):
        read({name: "run"})


def test_stable_baselines_expert_data(tmp_path):
    log = {"obs": STATES, "actions": [[1], [0], [1], [1], [0]], "rewards": np.ones(5)}
    np.savez(tmp_path / "log.npz", episode_starts=[1, 0, 0, 1, 0], episode_returns=[3, 2], **log)
    episodes = read_episodes(tmp_path / "log.npz", {"terminated": True})
    assert episodes.terminated.tolist() == [False, False, True, False, True]
    assert episodes.actions.tolist() == [1, 0, 1, 1, 0]


def test_d3rlpy_keeps_each_episode_apart(tmp_path):
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(num_episodes=12, version="2.1", columns=["observations", "actions"])
        for i in range(12):
            file[f"observations_{i}"], file[f"actions_{i}"] = [[i + 0.5], [i + 0.75]], [[0], [1]]
            file[f"rewards_{i}"], file[f"terminated_{i}"] = [[i], [0]], i == 10
    episodes = read_episodes(tmp_path / "log.h5")
    assert episodes.returns().tolist() == list(range(12))
    assert np.flatnonzero(episodes.terminated).tolist() == [21]
    assert pairs(episodes)[2] == [2.5, 2.75]


@pytest.mark.parametrize("form", ["npz", "arrow"])
def test_imitation_keeps_one_more_observation(tmp_path, form):
    log = {"obs": [STATES[:3].tolist(), STATES[3:].tolist()], "acts": [[0, 1], [1]]}
    log["rews"] = [[1.0, 2.0], [4.0]]
    if form == "npz":
        flat = {key: np.concatenate(parts) for key, parts in log.items()}
        np.savez(path := tmp_path / "log.npz", indices=[2], terminal=[0, 1], infos=[{}] * 3, **flat)
    else:
        table, path = pa.table(log | {"terminal": [False, True]}), tmp_path
        with pa.ipc.new_stream(path / "data-00000-of-00001.arrow", table.schema) as stream:
            stream.write(table)
    for columns in (None, {"state": "obs", "reward": "rews", "terminated": "terminal"}):
        episodes = read_episodes(path, columns)
        assert pairs(episodes) == [[0, 1], [1, 2], [100, 101]]
        assert (episodes.returns().tolist(), episodes.terminated.tolist()) == ([3, 4], [0, 0, 1])


def walks(episodes, steps):
    paths = np.random.default_rng(0).normal(0.1, 0.03, (episodes, steps + 1, 2)).cumsum(1)
    now, then = paths[:, :-1].reshape(-1, 2), paths[:, 1:].reshape(-1, 2)
    age = np.tile(np.arange(steps), episodes)
    log = {"observations": now, "next_observations": then, "actions": then - now}
    return log | {"rewards": 0 * age, "terminals": 0 * age, "timeouts": age == steps - 1}, age


@pytest.mark.parametrize("absent", [None, "next_observations", "timeouts"])
def test_terminals_near_a_goal_start_no_episodes(read, absent):
    log, age = walks(3, 60)
    with pytest.warns(UserWarning, match="flagged as terminal while their episode goes on"):
        episodes = read(**log | {"terminals": age >= 20} | ({absent: None} if absent else {}))
    assert np.flatnonzero(episodes.ends).tolist() == [59, 119, 179]


@pytest.mark.parametrize("logs_resets", [False, True])
def test_real_one_step_episodes_stay_apart(read, logs_resets):
    rng = np.random.default_rng(0)
    states, ended = rng.normal(size=(300, 2)), rng.random(300) < 0.6
    log = walks(1, 300)[0] | {"observations": states, "terminals": ended}
    log["next_observations"] = np.roll(states, -1, 0) + ended[:, None] * logs_resets
    assert read(**log).terminated.tolist() == ended.tolist()


@pytest.mark.parametrize("form", ["{:.4f}", "{:.1f}", "{:.4g}", "{:.6g}"])
def test_rounding_is_no_reset(read, form):
    log, _ = walks(2, 100)
    rounded = np.vectorize(lambda x: float(form.format(x)))(log["observations"])
    episodes = read(**log | {"observations": rounded, "timeouts": None})
    assert np.flatnonzero(episodes.ends).tolist() == [99, 199]

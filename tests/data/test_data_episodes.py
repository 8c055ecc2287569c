"""`Episodes`: validation, spaces, encoding and saving."""

import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from gymnasium import spaces

from vaml.data import Episodes, read_episodes
from vaml.errors import VamlError
from vaml.spaces import Categories, Codec, describe_space


def counting(terminated=(0, 0, 0), **changes):
    rows = np.arange(len(terminated))
    episodes = Episodes(rows, rows % 2, rows + 1, rows + 1, terminated, 0 * rows)
    return replace(episodes, **changes)


def encode(episodes):
    return episodes.transitions(*map(Codec, episodes.spaces()))


def test_data_that_just_stops_is_truncated():
    episodes = counting([0, 1, 0])
    assert episodes.truncated.tolist() == [False, False, True]
    assert episodes.returns().tolist() == [3, 3]
    assert episodes.rewards.dtype == np.float64


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": [1, 2]}, "'rewards' has 2 rows.*row 2"),
        ({"rewards": [1, np.nan, 2]}, "'rewards' is nan in row 1"),
        ({"rewards": np.ones((3, 2))}, "one number per step"),
        ({"actions": {"force": [[0], [0], [np.inf]]}}, "'actions/force' is inf in row 2"),
        ({"actions": ["a", "b", "c"]}, "'actions' must hold numbers"),
        ({"truncated": [0, 0.5, 0]}, "'truncated' is 0.5 in row 1"),
        ({"next_observations": np.ones((3, 2))}, "'next_observations'"),
    ],
)
def test_bad_arrays_name_key_and_row(changes, message):
    with pytest.raises(VamlError, match=message):
        counting(**changes)


def test_no_rows_are_refused():
    with pytest.raises(VamlError, match="no rows"):
        counting([])


def test_steps_without_a_successor_stay_only_if_terminal():
    episodes = counting(
        [0, 1, 0, 0, 0, 0], truncated=[0, 0, 1, 0, 0, 1], has_next=[1, 0, 0, 1, 1, 0]
    )
    assert episodes.next_observations.tolist() == [1, 1, 2, 4, 5, 5]
    transitions = encode(episodes)
    assert transitions.states.ravel().tolist() == [0, 1, 3, 4]
    assert transitions.terminated.tolist() == [False, True, False, False]
    assert transitions.truncated.tolist() == [False, False, False, True]


@pytest.mark.parametrize(
    ("values", "observation_space", "action_space"),
    [
        ([-1, 0, 2], Categories([-1, 0, 2]), None),
        ([-1, 0, 1], spaces.Discrete(3, start=-1), None),
        ([[0, 5], [1, 6], [0, 5]], spaces.MultiDiscrete([2, 2], start=[0, 5]), None),
        ([0.5, -1, 2], spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 2)),
        ([0, 5, 10**6], spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(0, 10**6)),
    ],
)
def test_spaces_are_inferred(values, observation_space, action_space):
    episodes = counting(observations=values, next_observations=values, actions=values)
    assert episodes.spaces() == (observation_space, action_space or observation_space)
    assert encode(episodes).rows == 3


def test_flat_actions_take_the_shape_of_the_space():
    episodes = counting(actions=np.ones((3, 2)))
    codecs = Codec(spaces.Discrete(4)), Codec(spaces.Box(0, 1, (2, 1)))
    assert episodes.transitions(*codecs).actions.shape == (3, 2)


@pytest.mark.parametrize(
    "space", [spaces.Discrete(3), spaces.Box(0, 1, (2,)), spaces.Dict(a=spaces.Discrete(9))]
)
def test_data_from_another_space_is_refused(space):
    with pytest.raises(VamlError, match="observations' does not fit"):
        counting().transitions(Codec(space), Codec(spaces.Discrete(2)))


def test_a_model_needs_actions():
    with pytest.raises(VamlError, match="needs actions"):
        counting(actions=None).transitions(Codec(spaces.Discrete(4)), Codec(spaces.Discrete(2)))


def test_nested_episodes_survive_encoding_and_saving(tmp_path):
    pair = spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)])
    space = spaces.Dict([("z", spaces.Box(-np.inf, 1, (2, 1))), ("a", pair)], seed=0)
    codecs = Codec(space), Codec(spaces.Discrete(2))
    now, then = (codecs[0].stack([space.sample() for _ in range(3)]) for _ in range(2))
    episodes = counting([0, 1, 0], observations=now, next_observations=then)
    decoded = Episodes.from_transitions(episodes.transitions(*codecs), *codecs)
    replace(decoded, time_limit=np.int64(7)).save(tmp_path / "run.npz")
    loaded = read_episodes(tmp_path / "run.npz")
    np.testing.assert_equal(loaded.observations, now)
    np.testing.assert_equal(loaded.next_observations, then)
    assert isinstance(loaded.observations["a"], tuple)
    assert describe_space(loaded.observation_space) == describe_space(space)
    assert (loaded.time_limit, loaded.returns().tolist()) == (7, [3, 3])


def test_labels_and_gaps_survive_saving(tmp_path):
    episodes = counting(actions=None, labels=("007", "NA", "é"), has_next=[1, 1, 0])
    episodes.save(tmp_path / "log.npz")
    loaded = read_episodes(tmp_path / "log.npz")
    np.testing.assert_equal(vars(loaded), vars(episodes))
    assert loaded.labels == episodes.labels
    assert loaded.spaces() == (spaces.Discrete(3), None)


def test_a_newer_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "log.npz", vaml_episodes=json.dumps({"format": 2}))
    with pytest.raises(VamlError, match="Upgrade vaml"):
        read_episodes(tmp_path / "log.npz")


def test_readers_import_their_packages_only_when_used():
    packages = {"pandas", "h5py", "pyarrow", "minari", "stable_baselines3"}
    code = f"import sys, vaml.data; print({packages} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

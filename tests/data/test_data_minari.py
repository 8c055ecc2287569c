"""Datasets written by Minari itself."""

import json
import sys
import warnings

import gymnasium as gym
import minari
import numpy as np
import pytest
from gymnasium import spaces
from minari.data_collector import EpisodeBuffer

from vaml.data import read_episodes
from vaml.errors import VamlError

ID = "test/count-v0"
SPACES = {"observation_space": spaces.Discrete(200), "action_space": spaces.Discrete(2, start=1)}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    return tmp_path / ID


def episode(observations, steps=2, terminated=False):
    return EpisodeBuffer(
        observations=observations,
        actions=[1] * steps,
        rewards=[1.0] * steps,
        terminations=[False] * (steps - 1) + [terminated],
        truncations=[False] * steps,
    )


def create(*episodes, **options):
    with warnings.catch_warnings(action="ignore"):  # Minari asks for an author and more.
        minari.create_dataset_from_buffers(ID, list(episodes), **(SPACES | options))


def edit_metadata(folder, edit):
    path = folder / "data" / "metadata.json"
    path.write_text(json.dumps(edit(json.loads(path.read_text()))))


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_a_dataset_opens_by_id_or_path(folder, data_format):
    create(episode([0, 1, 2]), episode([100, 101], 1, True), data_format=data_format)
    for source in (ID, folder, folder / "data", *folder.glob("data/*.hdf5")):
        episodes = read_episodes(source)
        assert episodes.observations.tolist() == [0, 1, 100]
        assert episodes.next_observations.tolist() == [1, 2, 101]
        assert episodes.truncated.tolist() == [False, True, False]
        assert episodes.terminated.tolist() == [False, False, True]
        assert episodes.spaces() == tuple(SPACES.values())
        assert episodes.time_limit is None


def test_nested_observations_and_the_time_limit_are_kept():
    space = spaces.Dict([("z", spaces.Box(0, 9)), ("a", spaces.Tuple([spaces.Discrete(9)]))])
    observations = {"z": np.float32([[0], [1], [2]]), "a": ([3, 4, 5],)}
    env = gym.make("FrozenLake-v1", max_episode_steps=7)
    create(episode(observations), env=env, observation_space=space)
    episodes = read_episodes(ID)
    np.testing.assert_equal(episodes.next_observations, {"z": [[1], [2]], "a": ([4, 5],)})
    assert list(episodes.observation_space) == ["z", "a"]
    assert episodes.time_limit == 7


def test_columns_picks_the_parts_beside_a_text():
    space = spaces.Dict(mission=spaces.Text(9), x=spaces.Box(0, 9), door=spaces.Discrete(9))
    observations = {"mission": ["go"] * 3, "x": np.float32([[0], [1], [2]]), "door": [3, 4, 5]}
    create(episode(observations), observation_space=space)
    picked = read_episodes(ID, {"state": ["x", "door"]})
    np.testing.assert_equal(picked.next_observations, {"x": [[1], [2]], "door": [4, 5]})
    with pytest.warns(UserWarning, match="Text is left out.*mission"):
        assert set(read_episodes(ID).observations) == {"x", "door"}
    assert read_episodes(ID, {"state": "door"}).observation_space == spaces.Discrete(9)
    for columns, message in [
        ({"state": "mission"}, "of its observations is text"),
        ({"state": "y"}, "no part 'y'"),
        ({"state": "x", "episode": "run"}, "no column 'run'"),
    ]:
        with pytest.raises(VamlError, match=message):
            read_episodes(ID, columns)


def test_a_missing_last_observation_is_counted_and_named():
    create(episode([0, 1, 2]), episode([100, 101, 102], 3))
    with pytest.warns(UserWarning, match="1 episodes lack.*episode 1"):
        episodes = read_episodes(ID)
    assert episodes.has_next.tolist() == [True, True, True, True, False]


def test_steps_that_minari_would_lose_are_an_error():
    create(episode([0, 1, 2], 3), data_format="arrow")
    with pytest.raises(VamlError, match="declares 3 steps and holds 2"):
        read_episodes(ID)


def test_unequal_lengths_name_the_episode():
    create(episode([0, 1, 2]), episode([0, 1, 2, 3, 4]))
    with pytest.raises(VamlError, match="Episode 1 has 2 rewards, 5 observations"):
        read_episodes(ID)


def test_the_module_that_a_dataset_names_is_never_imported(folder, monkeypatch):
    create(episode([0, 1, 2]))
    (folder / "named_by_dataset.py").touch()
    monkeypatch.syspath_prepend(folder)
    spec = gym.envs.registration.EnvSpec("Named-v0", "named_by_dataset:Env").to_json()
    edit_metadata(folder, lambda metadata: metadata | {"env_spec": spec})
    assert len(read_episodes(ID)) == 2
    edit_metadata(folder, lambda metadata: {k: v for k, v in metadata.items() if k not in SPACES})
    with pytest.raises(VamlError, match="lacks the spaces"):
        read_episodes(ID)
    assert "named_by_dataset" not in sys.modules


def test_a_huge_declaration_is_refused(folder):
    create(episode([0, 1, 2]))
    edit_metadata(folder, lambda metadata: metadata | {"total_steps": 10**12})
    with pytest.raises(VamlError, match="the limit is"):
        read_episodes(ID)


def test_an_absent_dataset_is_not_downloaded():
    with pytest.raises(VamlError, match="minari download"):
        read_episodes("test/absent-v0")

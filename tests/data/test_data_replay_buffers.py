"""Replay buffers filled by Stable-Baselines3 itself."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3 import DQN, SAC
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.vec_env import DummyVecEnv

from vaml.data import from_replay_buffer
from vaml.errors import VamlError

COUNTS = spaces.Box(0, 9)


class Counter(gym.Env):
    """Counts up, pays the action, and terminates at 2 or is truncated at 3."""

    def __init__(self, length, action_space, observation_space):
        self.length, self.action_space = length, action_space
        self.observation_space = observation_space

    def reset(self, *, seed=None, options=None):
        self.count = 0
        return self.observe(), {}

    def step(self, action):
        self.count += 1
        terminated = self.count == self.length == 2
        return self.observe(), float(np.sum(action)), terminated, self.count == 3, {}

    def observe(self):
        if isinstance(self.observation_space, spaces.Dict):
            return {"box": np.float32([self.count]), "index": self.count}
        return np.full(self.observation_space.shape, self.count, self.observation_space.dtype)


def fill(steps=7, lengths=(2, 3), actions=None, observations=COUNTS, **options):
    """A model after `steps` random steps in each environment."""
    space = actions or spaces.Discrete(2)
    env = DummyVecEnv([lambda n=n: Counter(n, space, observations) for n in lengths])
    policy = "MultiInputPolicy" if isinstance(observations, spaces.Dict) else "MlpPolicy"
    options = {"buffer_size": 100, "seed": 0, "device": "cpu", **options}
    model = (SAC if actions else DQN)(policy, env, train_freq=1, **options)
    model.set_logger(Logger(None, []))
    return model.learn(steps * len(lengths))


def test_environments_are_separated_and_timeouts_kept():
    episodes = from_replay_buffer(fill(observations=spaces.Discrete(9)).replay_buffer)
    assert episodes.observations.reshape(2, -1).tolist() == [[0, 1] * 3 + [0], [0, 1, 2] * 2 + [0]]
    assert (episodes.next_observations == episodes.observations + 1).all()
    assert np.flatnonzero(episodes.terminated).tolist() == [1, 3, 5]
    assert np.flatnonzero(episodes.truncated).tolist() == [6, 9, 12, 13]
    assert episodes.actions.tolist() == episodes.rewards.tolist()


def test_a_wrapped_buffer_starts_at_its_oldest_step():
    episodes = from_replay_buffer(fill(buffer_size=10).replay_buffer)
    assert episodes.observations.reshape(2, -1).tolist() == [[0, 1, 0, 1, 0], [2, 0, 1, 2, 0]]


def test_a_reset_between_calls_to_learn_ends_the_episode():
    episodes = from_replay_buffer(fill(2, [3]).learn(2).replay_buffer)
    assert episodes.truncated.tolist() == [False, True, False, True]


def test_dict_observations():
    space = spaces.Dict(box=COUNTS, index=spaces.Discrete(9))
    episodes = from_replay_buffer(fill(3, [3], observations=space).replay_buffer)
    expected = {"box": np.array([[1], [2], [3]]), "index": np.array([1, 2, 3])}
    np.testing.assert_equal(episodes.next_observations, expected)


def test_a_memory_saving_buffer_gives_no_false_successor():
    options = {"replay_buffer_kwargs": {"handle_timeout_termination": False}}
    buffer = fill(7, [3], buffer_size=5, optimize_memory_usage=True, **options).replay_buffer
    with pytest.raises(VamlError, match="dones='truncated'"):
        from_replay_buffer(buffer)
    episodes = from_replay_buffer(buffer, dones="truncated")
    assert episodes.observations.ravel().tolist() == [0, 1, 2, 0]
    assert episodes.next_observations.ravel().tolist() == [1, 2, 2, 1]
    assert episodes.has_next.tolist() == [True, True, False, True]
    assert not episodes.terminated.any()
    assert from_replay_buffer(buffer, dones="terminated").terminated.sum() == 1


@pytest.mark.parametrize("space", [spaces.Box(2, 3, (2,)), spaces.Box(-1, 1, (2,))])
def test_sac_actions_return_to_the_environments_units(space):
    episodes = from_replay_buffer(fill(actions=space).replay_buffer)
    np.testing.assert_allclose(episodes.actions.sum(1), episodes.rewards, atol=1e-6)


def test_actions_that_could_be_scaled_or_not_need_an_answer():
    buffer = ReplayBuffer(4, COUNTS, spaces.Box(-2, 2))
    with pytest.raises(VamlError, match="no rows"):
        from_replay_buffer(buffer)
    buffer.add(np.zeros(1), np.ones(1), np.array([0.5]), 0, False, [{}])
    with pytest.raises(VamlError, match="scaled_actions=True"):
        from_replay_buffer(buffer)
    assert from_replay_buffer(buffer, scaled_actions=True).actions.tolist() == [[1]]
    assert from_replay_buffer(buffer, scaled_actions=False).actions.tolist() == [[0.5]]
    buffer.add(np.ones(1), np.ones(1), np.array([1.5]), 0, False, [{}])
    assert from_replay_buffer(buffer).actions.tolist() == [[0.5], [1.5]]

"""Environments that change actions in place, share a simulator, or leave their spaces."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import TINY, box, transitions

import vaml
from vaml.data import Replay
from vaml.envs import make_env, run_episodes


@pytest.fixture
def steps_of(vaml_command):
    def train(task, options=""):
        vaml_command(f"train env.id={task}-v0 steps=30 out=run", TINY, options)
        return vaml.read_episodes("run/data.npz")

    return train


def test_the_chosen_action_is_stored(steps_of):
    steps = steps_of("InPlace")
    assert steps.next_observations - steps.observations == pytest.approx(
        steps.actions / 10, abs=1e-6
    )
    assert abs(steps.actions).max() > 0.5


def test_a_policy_may_reuse_its_array():
    action = np.zeros(1, "f")
    steps = run_episodes(lambda: make_env("InPlace-v0"), lambda _: np.add(action, 1, out=action), 1)
    assert steps.actions[:, 0].tolist() == list(range(1, 11))


def test_one_instance_is_in_use_at_a_time(steps_of):
    assert steps_of("Rig", "evaluation.curve_episodes=2").returns().tolist() == [55] * 3
    assert json.loads(Path("run/metrics.json").read_text())["curve"] == [[20, 55], [30, 55]]


def test_a_terminal_observation_may_lie_outside_the_space(steps_of, vaml_command):
    steps = steps_of("Deliveries")
    assert set(steps.next_observations[steps.terminated]) == {2}
    assert "env_steps 40" in vaml_command("train out=run resume=true steps=40")


def test_any_other_is_refused_and_the_steps_are_kept(steps_of):
    with pytest.raises(SystemExit, match="declare a wider space"):
        steps_of("Deliveries", "+env.kwargs.states=1")
    assert vaml.read_episodes("run/data.npz").next_observations[-1] == 1


@pytest.mark.parametrize("low", ["0", "-inf"])
def test_unbounded_whole_numbers_reload(low, steps_of):
    steps, agent = steps_of("Counter", f"+env.kwargs.low={low}"), vaml.load_agent("run")
    assert agent.world.actions.space.dtype == np.int32
    predicted = agent.world.predict(steps.observations, steps.actions)
    assert abs(predicted - steps.next_observations).max() <= 1


def test_values_beyond_the_bounds_are_stored_as_they_are(steps_of):
    with pytest.warns(UserWarning, match="leaves the bounds"):
        steps = steps_of("Overshoot")
    assert steps.observations[:4, 0].tolist() == [0, 1, 2, 3]


def test_a_replay_of_bytes_keeps_values_that_are_not():
    replay = Replay(vaml.Codec(spaces.Box(0, 255, (1,), np.uint8)), box(1))
    for states in torch.tensor([[[1.0], [2.0]], [[0.5], [300.0]]]):
        replay.add(transitions(states, states, states))
    assert replay.since(0).states[:, 0].tolist() == [1, 2, 0.5, 300]

"""Several environments at once."""

import json
import os
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import TINY, Rig

import vaml
from vaml.envs import make_env, run_episodes
from vaml.envs.play import play_and_score

forks = pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning")


class Walk(gymnasium.Env):
    """Counts up from a random start for a random time. It masks one action and logs every step."""

    observation_space, action_space = spaces.Box(0, 1e4, (1,), np.float64), spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.left = int(self.np_random.integers(9000)), self.np_random.integers(1, 13)
        return self.observe()

    def observe(self):
        return np.array([self.x], float), {"action_mask": np.arange(3) != self.x % 3}

    def step(self, action):
        assert action != self.x % 3
        if log := os.environ.get("WALK_LOG"):
            if len(logged()) == int(os.environ.get("WALK_FAULT", -1)):
                del os.environ["WALK_FAULT"]
                raise RuntimeError("the simulator broke")
            with Path(log).open("a") as file:
                print(self.x, file=file)
        self.x, self.left = self.x + 1, self.left - 1
        observation, info = self.observe()
        return observation, float(action), self.left == 0, False, info


gymnasium.register("Walk-v0", Walk, max_episode_steps=9)


def logged():
    return sorted(map(int, Path("steps.log").read_text().split()))


@pytest.fixture
def walk(vaml_command):
    Path("steps.log").touch()
    os.environ["WALK_LOG"] = "steps.log"
    return partial(vaml_command, "train env.id=Walk-v0 out=run resume=true", TINY)


def assert_all_steps_are_stored():
    steps = vaml.read_episodes("run/data.npz")
    before, after = steps.observations[:, 0], steps.next_observations[:, 0]
    assert (after == before + 1).all() and (before[1:] == after[:-1])[~steps.ends[:-1]].all()
    assert (steps.action_masks.argmin(1) == before % 3).all()
    assert sorted(before) == logged()


def stop_logging_for_evaluation(monkeypatch):
    def quietly(*arguments):
        with monkeypatch.context() as patch:
            patch.delenv("WALK_LOG")
            return play_and_score(*arguments)

    monkeypatch.setattr("vaml.training.callbacks.play_and_score", quietly)


@pytest.mark.parametrize("vectorize", ["sync", pytest.param("async", marks=forks)])
def test_a_run_takes_its_steps_exactly_and_stores_whole_episodes(vectorize, walk, monkeypatch):
    stop_logging_for_evaluation(monkeypatch)
    walk(f"envs=3 vectorize={vectorize} steps=47 evaluation.curve_episodes=1")
    assert_all_steps_are_stored()
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert (
        len(logged()) == metrics["env_steps"] == 47 and len(metrics["curve"]) == metrics["rounds"]
    )


def test_one_failing_environment_loses_no_step_of_the_others(walk, monkeypatch):
    stop_logging_for_evaluation(monkeypatch)
    os.environ["WALK_FAULT"] = "33"
    with pytest.raises(RuntimeError, match="broke"):
        walk("envs=4 steps=60")
    assert_all_steps_are_stored()
    assert 33 <= len(logged()) <= 36
    walk("envs=4 steps=60")
    assert_all_steps_are_stored()
    assert len(logged()) == 60


@pytest.mark.parametrize(
    "options",
    ["env.history=3", "planner.cvar=0.5", "planner=cem planner.population=8 planner.iterations=1"],
)
def test_each_episode_has_its_own_memory_and_its_seed(options, walk):
    walk("envs=3 steps=20", options)
    agent, make = vaml.load_agent("run"), partial(make_env, "Walk-v0")
    for name, weights in agent.planner.named_parameters():
        weights.data.normal_(std=0.1 if name.endswith("last") else 1)
    alone, together = (run_episodes(make, agent, 20, 0, 35, envs) for envs in (1, 3))
    assert np.array_equal(alone.observations, together.observations)
    assert np.array_equal(alone.actions, together.actions)


def test_a_rule_with_a_memory_is_copied_for_each_environment():
    class Counting:
        def reset(self):
            self.count = 0

        def act(self, observation):
            self.count += 1
            return np.float32([self.count])

    steps = run_episodes(partial(make_env, "InPlace-v0"), Counting(), 3, envs=2)
    assert steps.actions[:, 0].tolist() == [*range(1, 11)] * 3


@forks
def test_processes_keep_a_shared_simulator_apart():
    steps = run_episodes(partial(make_env, "Rig-v0"), lambda _: 0, 3, envs=2, vectorize="async")
    assert steps.returns().tolist() == [55] * 3


@forks
def test_a_process_that_dies_is_an_error_and_no_hang(monkeypatch):
    monkeypatch.setattr(Rig, "hook", lambda: os._exit(1))
    with pytest.raises(vaml.VamlError, match="process died"):
        run_episodes(partial(make_env, "Rig-v0"), lambda _: 0, 2, envs=2, vectorize="async")


def test_long_episodes_shorten_the_last_evaluation_unless_it_is_given(vaml_command, monkeypatch):
    monkeypatch.setattr("vaml.training.callbacks._FINAL_STEPS", 45)
    for out, (episodes, played) in enumerate([("null", 5), (8, 8)]):
        vaml_command(
            f"train env.id=Reach-v0 steps=10 out={out}", TINY, f"evaluation.episodes={episodes}"
        )
        assert json.loads(Path(f"{out}/metrics.json").read_text())["episodes"] == played

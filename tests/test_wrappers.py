"""Wrappers from the config, rendered pixels, backgrounds and text."""

import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from toys import TINY

import vaml
from vaml.envs import make_env

OWN = """
import gymnasium

class Scaled(gymnasium.RewardWrapper):
    def __init__(self, env, by):
        super().__init__(env)
        self.by = by

    def reward(self, reward):
        return self.by * reward
"""


def test_wrappers_apply_in_order_with_their_arguments():
    stack, flatten = {"name": "FrameStackObservation", "stack_size": 2}, "FlattenObservation"
    assert make_env("Pendulum-v1", wrappers=[stack, flatten]).observation_space.shape == (6,)
    assert make_env("Pendulum-v1", wrappers=[flatten, stack]).observation_space.shape == (2, 3)
    reshape = {"name": "gymnasium.wrappers.ReshapeObservation", "shape": [3, 1]}
    assert make_env("Pendulum-v1", wrappers=[reshape]).reset()[0].shape == (3, 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"wrappers": ["Nothing"]}, "Cannot find the wrapper Nothing"),
        ({"wrappers": ["FrameStackObservation"]}, "stack_size"),
        ({"wrappers": [{"shape": 3}]}, "An entry of"),
        ({"wrappers": ["NormalizeObservation"]}, "scales observations"),
        ({"grey": True}, "Add env.pixels"),
        ({"background": "moving"}, "needs a picture"),
        ({"pixels": 16, "background": "video"}, "moving or noise"),
        ({"pixels": 16, "contrast": 0.5}, "Add env.background"),
        ({"pixels": 16, "kwargs": {"render_mode": None}}, "rgb_array"),
    ],
)
def test_a_wrong_option_is_refused(options, message):
    with pytest.raises(vaml.VamlError, match=message):
        make_env("Pendulum-v1", **options)


def test_a_saved_run_has_gymnasiums_wrappers_but_imports_no_others(vaml_command):
    vaml_command("train env.wrappers=[TimeAwareObservation] steps=20 out=plain", TINY)
    assert "return" in vaml_command("evaluate run=plain episodes=1")
    Path("own_wrapper.py").write_text(OWN)
    wrappers = "env.wrappers=[{name:own_wrapper:Scaled,by:0}]"
    vaml_command("train env.time_limit=10 steps=20 out=own", wrappers, TINY)
    del sys.modules["own_wrapper"]
    for command in ["evaluate run=own", "returns run=own", "train resume=true steps=40 out=own"]:
        with pytest.raises(SystemExit, match="may not import code"):
            vaml_command(command)
    assert "own_wrapper" not in sys.modules
    vaml_command("evaluate run=own episodes=1", f"+{wrappers}")
    vaml_command("train resume=true steps=40 out=own", wrappers)
    assert not vaml.read_episodes("own/data.npz").rewards.any()


@pytest.mark.parametrize("grey", [False, True])
def test_pixels_are_the_rendered_frame_made_small(grey):
    with make_env("Pendulum-v1", pixels=50, grey=grey) as env:
        observation, _ = env.reset(seed=0)
        blocks = env.render().reshape(50, 10, 50, 10, 3).mean((1, 3))
    assert env.observation_space.contains(observation) and observation.min() < 150
    expected = blocks @ [0.299, 0.587, 0.114] if grey else blocks
    assert abs(observation - expected).mean() < 1


@pytest.mark.parametrize(("kind", "predictable"), [("moving", True), ("noise", False)])
def test_a_background_leaves_the_task_alone(kind, predictable):
    def play(background, torque=1):
        with make_env("Pendulum-v1", pixels=48, background=background) as env:
            env.reset(seed=0)
            steps = [env.step(np.float32([torque]))[:2] for _ in range(30)]
        return [np.array(column, float) for column in zip(*steps, strict=True)]

    (plain, rewards), (frames, same_rewards) = play(None), play(kind)
    assert (rewards == same_rewards).all() and (plain == frames)[plain.min(-1) < 150].all()
    corner = frames[:, 0, 0, 0]
    assert (corner == play(kind, -1)[0][:, 0, 0, 0]).all() and corner.std() > 25
    past = np.stack([corner[1:-1], corner[:-2], np.ones(28)], 1)
    assert (np.linalg.lstsq(past, corner[2:])[1].item() < 28) == predictable


class Mission(gymnasium.Env):
    observation_space = spaces.Dict(mission=spaces.Text(9), place=spaces.Box(0, 1, (2,)))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        return {"mission": "go", "place": np.zeros(2, "f")}, {}

    def step(self, action):
        return self.reset()[0], 0.0, True, False, {}


gymnasium.register("Mission-v0", Mission)


def test_text_is_left_out_with_a_notice(vaml_command):
    printed = vaml_command("train env.id=Mission-v0 steps=20 out=run", TINY)
    assert printed.count("Text is left out of observations: ['mission']") == 1
    assert vaml.load_agent("run").act(Mission().reset()[0]) in (0, 1)

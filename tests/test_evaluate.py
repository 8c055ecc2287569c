"""`vaml evaluate`: comparisons and video."""

import json
import sys
from pathlib import Path

import imageio_ffmpeg
import numpy as np
import pytest
from scipy import stats

import vaml

RUN = Path(__file__).parent / "fixtures/agent"
EVALUATE = f"evaluate run={RUN} out=. +env.time_limit=5"


def same_as_the_agent(observation):
    return vaml.load_agent(RUN).act(observation)


def idle(observation):
    return np.zeros(1, "f")


def evaluation():
    return json.loads(Path("evaluation.json").read_text())


def test_a_rule_plays_on_the_agents_seeds(vaml_command):
    printed = vaml_command(EVALUATE, "episodes=4 cvar=0.5 policy=test_evaluate:same_as_the_agent")
    found = evaluation()
    assert found["returns"] == found["policy"]["returns"] and found["return_interval"] > 1
    assert set(found["difference"].values()) == {0}
    assert printed.count("±") == 6 and "do not tell" in printed


def test_the_differences_are_paired(vaml_command):
    vaml_command(EVALUATE, "episodes=30 policy=test_evaluate:idle")
    found = evaluation()
    ours, theirs, difference = found["returns"], found["policy"]["returns"], found["difference"]
    ends = stats.ttest_rel(ours, theirs).confidence_interval()
    assert difference["return"] + difference["return_interval"] == pytest.approx(ends.high)
    assert difference["cvar"] == pytest.approx(np.mean(np.sort(ours)[:3] - np.sort(theirs)[:3]))
    assert 0 < difference["cvar_interval"] < found["cvar_interval"]


# imageio-ffmpeg's reader leaves its pipes open if ffmpeg has already ended.
@pytest.mark.filterwarnings("ignore:.*pkg_resources", "ignore::ResourceWarning")
def test_a_video_has_a_frame_for_each_observation(vaml_command):
    vaml_command(EVALUATE, "episodes=2 video=true")
    vaml_command(EVALUATE, "episodes=2 video=2 policy=test_evaluate:idle")
    assert len(list(Path("videos").iterdir())) == 4
    details, *frames = imageio_ffmpeg.read_frames("videos/policy-1.mp4")
    assert details["size"] == (500, 500) and len(set(frames)) == 6


def test_a_video_that_cannot_be_made_is_refused(vaml_command, monkeypatch):
    Path("videos").mkdir()
    Path("videos/agent-0.mp4").write_text("mine")
    with pytest.raises(SystemExit, match="Move it"):
        vaml_command(EVALUATE, "video=1")
    monkeypatch.setattr("gymnasium.envs.classic_control.PendulumEnv.render", lambda _: None)
    with pytest.raises(SystemExit, match="rgb_array"):
        vaml_command(EVALUATE, "video=1 out=other")
    monkeypatch.setitem(sys.modules, "imageio_ffmpeg", None)
    with pytest.raises(SystemExit, match=r"\[video\]"):
        vaml_command(EVALUATE, "video=1 out=other")

"""What earlier formats stored must open in every later version. Never regenerate these fixtures."""

import json
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
import torch

import vaml
from vaml.envs import make_env
from vaml.migrations import migrate_run

FIXTURES = Path(__file__).parent / "fixtures"
ANSWERS = json.loads((FIXTURES / "runs/answers.json").read_text())  # As format 1 gave them.
LATER = {
    (folder.name, name): answers
    for folder in sorted(FIXTURES.glob("format_*"))
    for name, answers in json.loads((folder / "answers.json").read_text()).items()
}


def test_a_saved_world_loads():
    world = vaml.load_world(FIXTURES / "world")
    assert world.predict([1, 2, 3, 3], [1, 1, 1, 0]).tolist() == [2, 3, 1, 3]
    assert world.time_limit == 5


def test_a_saved_agent_loads():
    agent, observation = vaml.load_agent(FIXTURES / "agent"), [0.6, 0.8, 1.0]
    assert agent.act(observation) == pytest.approx([1.35828], abs=1e-4)
    assert agent.planner.value(torch.tensor([observation])).item() == pytest.approx(
        -333.43, abs=0.01
    )
    predicted = agent.world.predict([observation], [[1.0]])[0]
    assert predicted == pytest.approx([0.60139, 0.87183, 1.11952], abs=1e-4)


def test_a_stored_run_resumes(vaml_command):
    shutil.copytree(FIXTURES / "agent", "run")
    vaml_command("train out=run resume=true steps=60")
    assert [steps for steps, _ in json.loads(Path("run/metrics.json").read_text())["curve"]] == [
        20,
        40,
        60,
    ]
    stored = vaml.read_episodes(FIXTURES / "agent/data.npz")
    assert (vaml.read_episodes("run/data.npz").rewards[:40] == stored.rewards).all()


@pytest.mark.parametrize("name", ANSWERS)
def test_every_planner_answers_as_before_and_saves_again(name, tmp_path):
    vaml.load_agent(FIXTURES / "runs" / name).save(tmp_path)
    observations, actions, predicted, values = map(np.array, ANSWERS[name].values())
    taken = vaml.read_episodes(FIXTURES / "runs" / name.replace("offline", "discrete") / "data.npz")
    for agent in map(vaml.load_agent, [FIXTURES / "runs" / name, tmp_path]):
        states = agent.world.states.encode(observations)
        found = np.array([agent.act(observation) for observation in observations])
        assert found == pytest.approx(actions, abs=1e-3)
        assert agent.world.predict(observations, taken.actions[::6]) == pytest.approx(
            predicted, abs=1e-4
        )
        assert agent.planner.value(states).view(-1).tolist() == pytest.approx(values, rel=1e-4)


@pytest.mark.parametrize("name", ANSWERS)
def test_every_planner_resumes(name, vaml_command):
    shutil.copytree(FIXTURES / "runs", ".", dirs_exist_ok=True)
    vaml_command(
        f"train out={name} resume=true", "loop.rounds=3" if name == "offline" else "steps=50"
    )
    found = json.loads(Path(name, "metrics.json").read_text())
    assert found["rounds"] == 3 if name == "offline" else found["env_steps"] == 50
    assert vaml.load_agent(name).planner.trained


def test_a_run_keeps_its_spaces_and_its_labels(vaml_command):
    """The actions 0 and 4 were Discrete(5), and the labels were only in config.yaml."""
    shutil.copytree(FIXTURES / "runs", ".", dirs_exist_ok=True)
    weights = Path("labels/weights.safetensors").read_bytes()
    assert "log_likelihood" in vaml_command("evaluate run=labels data=labels.csv")
    vaml_command("train out=labels resume=true")
    assert Path("labels/weights.safetensors").read_bytes() == weights
    vaml_command("train out=labels resume=true loop.rounds=3")
    world = vaml.load_world("labels")
    assert (world.observations.space.values, world.actions.space.n) == (("high", "low"), 5)
    assert "log_likelihood" in vaml_command("evaluate run=labels data=labels.csv")


def test_an_encoder_of_pictures_from_before_whitening_answers_as_before_and_resumes(vaml_command):
    with tarfile.open(FIXTURES / "pictures_format_4.tar.xz") as archive:
        archive.extractall(filter="data")
    with np.load("answers.npz") as arrays:
        agent, answers = vaml.load_agent("run"), dict(arrays)
    frames = vaml.read_episodes("run/data.npz").observations[:6]
    assert np.array([agent.act(x) for x in frames]) == pytest.approx(answers["actions"], abs=1e-4)
    states = agent.world.encoder(agent.world.origins.visits[::100])
    assert states.numpy() == pytest.approx(answers["states"], abs=1e-4)
    decoded = agent.world.encoder.decode(states).detach()
    assert decoded.numpy() == pytest.approx(answers["decoded"], abs=1e-2)
    vaml_command("train out=run resume=true steps=50")
    assert json.loads(Path("run/metrics.json").read_text())["env_steps"] == 50


@pytest.mark.parametrize(("version", "name"), LATER)
def test_later_formats_answer_as_before_and_resume(version, name, vaml_command):
    shutil.copytree(FIXTURES / version, ".", dirs_exist_ok=True)
    agent, answers = vaml.load_agent(name), LATER[version, name]
    observations, actions, predicted, values = map(np.array, answers.values())
    taken = vaml.read_episodes(f"{name.replace('offline', 'box')}/data.npz").actions[::6]
    states = agent.world.encoder(agent.world.observations.encode(observations))
    assert np.array([agent.act(x) for x in observations]) == pytest.approx(actions, abs=1e-4)
    assert agent.world.predict(observations, taken) == pytest.approx(predicted, abs=1e-4)
    assert agent.planner.value(states).view(-1).tolist() == pytest.approx(values, rel=1e-4)
    more, reached = ("loop.rounds", "rounds") if name == "offline" else ("steps", "env_steps")
    vaml_command(f"train out={name} resume=true {more}={(goal := 3 if name == 'offline' else 50)}")
    assert json.loads(Path(name, "metrics.json").read_text())[reached] == goal


def test_a_run_from_before_full_contrast_keeps_its_faint_background():
    config = {"encoder": {"name": "auto"}, "env": {"id": "Pendulum-v1", "pixels": 16}}
    config["env"]["background"] = "noise"
    migrate_run(config)
    with make_env(**config["env"]) as env:
        corners = np.array([env.reset(seed=seed)[0][0, :4] for seed in range(20)])
    assert np.ptp(corners) == pytest.approx(128, abs=8)

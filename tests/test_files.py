"""Nothing replaces what it did not write, and a run resumes whole or not at all."""

import itertools
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import torch
import yaml
from toys import TINY, Rig, box

import vaml
from vaml.folders import LOCK
from vaml.models import Gaussian
from vaml.training import collector

FIXTURES = Path(__file__).parent / "fixtures"
LOGS = Path(__file__).parent / "data/logs"
REACH = f"train env.id=Reach-v0 {TINY}"


def contents(folder):
    return {path.name: path.read_bytes() for path in Path(folder).iterdir() if path.name != LOCK}


def fail_at(monkeypatch, step, error=RuntimeError):
    calls = itertools.count()

    def hook():
        if next(calls) == step:
            raise error

    monkeypatch.setattr(Rig, "hook", hook)


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("returns data=mine/cells.csv", "cells.csv"),
        ("returns env.id=Taxi-v4", "weights.safetensors"),
        ("train data=mine/data.npz env.id=Reach-v0 steps=60", "data.npz"),
        ("train resume=true seed=1", "metrics.json"),
        ("train resume=true", "config.yaml"),
        ("train", "curve.png"),
        ("report", "report.csv"),
        ("report", "report.png"),
        (f"evaluate run={FIXTURES}/agent", "evaluation.json"),
        (f"evaluate run={FIXTURES}/agent", "evaluation.png"),
    ],
)
def test_a_command_leaves_the_users_files_alone(command, name, vaml_command):
    Path("mine").mkdir()
    Path("mine", name).write_text("{}")
    with pytest.raises(SystemExit, match=name):
        vaml_command(command, "out=mine")
    assert [(path.name, path.read_text()) for path in Path("mine").iterdir()] == [(name, "{}")]


def test_save_replaces_only_a_result_of_its_own_kind(tmp_path):
    world, returns = vaml.World(Gaussian(box(1), box(1))), FIXTURES / "returns/labels"
    shutil.copytree(FIXTURES / "agent", tmp_path / "run")
    for name in ("config", "weights"):
        (tmp_path / name).mkdir()
    (tmp_path / "config/config.json").write_text('{"mine": 1}')
    safetensors.torch.save_file({"w": torch.ones(1)}, tmp_path / "weights/weights.safetensors")
    for model, name in itertools.product([world, vaml.load_returns(returns)], tmp_path.iterdir()):
        before = contents(name)
        with pytest.raises(vaml.VamlError, match="Move it"):
            model.save(name)
        assert contents(name) == before
    for world.horizon.data in torch.arange(2):
        world.save(tmp_path / "again")
    assert vaml.load_world(tmp_path / "again").horizon == 1

    np.savez(tmp_path / "log.npz", mine=[1])
    with pytest.raises(vaml.VamlError, match="Move it"):
        vaml.read_episodes(FIXTURES / "agent/data.npz").save(tmp_path / "log.npz")
    assert np.load(tmp_path / "log.npz")["mine"] == 1


def test_results_can_be_made_again_and_copies_are_one_seed(vaml_command):
    vaml_command(REACH, "steps=10 out=runs/0")
    for copy in "12":
        shutil.copytree("runs/0", f"runs/{copy}")
    for episodes in (1, 2):
        vaml_command(f"evaluate run=runs/0 episodes={episodes}")
        assert "Left out a second run" in vaml_command("report")
    assert json.loads(Path("runs/0/evaluation.json").read_text())["return_interval"] > 0
    row = pd.read_csv("runs/report.csv").iloc[0]
    assert row.seeds == 1 and np.isnan(row.interval)


def test_one_process_holds_a_run_at_a_time(vaml_command, monkeypatch):
    command, others = [sys.executable, "-m", "vaml", "train", "out=run", "resume=true"], []

    def resume_meanwhile():
        if not others:
            others.append(subprocess.run(command, capture_output=True, text=True, timeout=300))

    monkeypatch.setattr(Rig, "hook", resume_meanwhile)
    vaml_command("train env.id=Rig-v0 steps=10 out=run", TINY)
    message = "vaml train: Another process is using run. Wait for it, or stop it.\n"
    assert (others[0].returncode, others[0].stderr) == (1, message)


def test_steps_add_up_through_repeated_failures(vaml_command, monkeypatch):
    for step, total in [(90, 90), (3, 93)]:
        fail_at(monkeypatch, step)
        with pytest.raises(RuntimeError):
            vaml_command("train env.id=Rig-v0 steps=200 out=run resume=true", TINY)
        assert len(vaml.read_episodes("run/data.npz")) == total


def test_a_slow_environments_steps_are_on_disk_before_its_episode_ends(vaml_command, monkeypatch):
    def power_cut():
        if Rig.clock == 7 and not Path("cut").exists():
            shutil.copytree("run", "cut")

    monkeypatch.setattr(collector, "SAVE_SECONDS", 0.0)
    monkeypatch.setattr(Rig, "hook", power_cut)
    vaml_command("train env.id=Rig-v0 steps=10 out=run", TINY)
    assert vaml.read_episodes("run/data.npz").returns().tolist() == [55]
    vaml_command("train out=cut resume=true")
    assert vaml.read_episodes("cut/data.npz").returns().tolist() == [28, 6]


def test_a_run_resumes_only_on_its_own_task(vaml_command):
    vaml_command(REACH, "steps=30 loss=[vaml,mle] out=run")
    before = contents("run")
    for options, message in [
        ("experiment=distractors", "began with env.distractors=0"),
        ("env.id=Pendulum-v1", "began with env.id=Reach-v0"),
        ("loss=vaml", "began with loss="),
        ("planner=cem", "began with planner"),
        ("reward=toys:reach_reward", "began with reward=None"),
        ("data=run/data.npz", "cannot gain or lose"),
        ("steps=10", "already at steps=30"),
    ]:
        with pytest.raises(SystemExit, match=message):
            vaml_command("train out=run resume=true", options)
    assert contents("run") == before


def test_a_run_resumes_only_on_its_own_data(vaml_command):
    log = pd.read_csv(LOGS / "uneven_episodes.csv")
    log.to_csv("log.csv", index=False)
    vaml_command("train data=log.csv loop.rounds=1 out=run", TINY)
    for rows in ([5, 7], [len(log) - 3, len(log) - 5]):  # Trained on, and held out.
        changed = log.astype({"reward": float})
        changed.loc[rows, "reward"] += [1, -1]
        changed.to_csv("changed.csv", index=False)
        with pytest.raises(SystemExit, match="not what run began with"):
            vaml_command("train data=changed.csv loop.rounds=2 out=run resume=true")
    Path("log.csv").rename("moved.csv")
    vaml_command("train data=moved.csv loop.rounds=2 out=run resume=true")
    assert json.loads(Path("run/metrics.json").read_text())["rounds"] == 2


def test_resuming_restores_what_a_finished_run_has_lost(vaml_command):
    vaml_command(REACH, "steps=30 out=run")
    before = contents("run")
    for name in ("weights.safetensors", "config.json", "metrics.json"):
        Path("run", name).unlink()
        vaml_command("train out=run resume=true")
        assert contents("run") == before
    for name, size in [("metrics.json", 30), ("config.yaml", 30), ("config.yaml", 600)]:
        Path("run", name).write_bytes(before[name][:size])
        for command in ("train out=run resume=true", "report runs=run"):
            with pytest.raises(SystemExit, match=f"{name} is damaged"):
                vaml_command(command)
        Path("run", name).write_bytes(before[name])


def test_a_run_resumes_with_options_that_were_added_since(vaml_command):
    vaml_command(REACH, "steps=10 out=run")
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    del config["sheet"], config["env"]["repeat"], config["loop"]["ratio"]
    del config["planner"]["rollout"], config["trainer"]["num_nodes"]
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match=r"began with loop.ratio=None"):
        vaml_command("train out=run resume=true loop.ratio=2")
    assert "env_steps 20" in vaml_command("train out=run resume=true steps=20")

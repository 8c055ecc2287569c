import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
import yaml
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from toys import QUICK

import vaml
import vaml.training
from vaml import plots

REACH = f"train env.id=Reach-v0 {QUICK}"


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


def weights(run):
    return Path(run, "weights.safetensors").read_bytes()


def test_a_run_leaves_its_folder_and_evaluate_reloads_it(vaml_command):
    vaml_command(
        "train env.distractors=2 steps=50 out=run", QUICK, "loss=[vaml,mle] loss.mle.weight=0.1"
    )
    assert {"config.yaml", "checkpoint.pt", "curve.png", "diagnostics.png"} < {
        p.name for p in Path("run").iterdir()
    }
    found = metrics("run")
    assert found["curve"][-1] == [50, found["return"]]
    assert found["model_parameters"] == sum(
        p.numel() for p in vaml.load_world("run").model.parameters()
    )
    assert len(vaml.read_episodes("run/data.npz")) == found["env_steps"] == 50
    tags = EventAccumulator("run").Reload().Tags()
    held_out = {
        f"held_out/{name}" for name in ("value_error", "log_likelihood", "reward_error", "coverage")
    }
    assert {"return", "loss/vaml", "loss/mle", "loss/planner"} | held_out < set(tags["scalars"])
    assert tags["images"] == ["diagnostics"]
    assert "value_error" in vaml_command("evaluate run=run episodes=2")
    assert len(json.loads(Path("run/evaluation.json").read_text())["fit"]) == 5
    assert os.listdir() == ["run"]  # noqa: PTH208


def test_a_sweep_gets_a_folder_for_each_job_and_a_report(vaml_command):
    vaml_command(REACH, "steps=10 loss=vaml,mle seed=0,1 out=sweep -m")
    vaml_command("report runs=sweep target=-1000")
    table = pd.read_csv("sweep/report.csv")
    assert table[["run", "seeds", "reached"]].values.tolist() == [
        ["loss=vaml", 2, 2],
        ["loss=mle", 2, 2],
    ]
    first, second = (metrics(f"sweep/{job}")["return"] for job in (0, 1))
    assert table.interval[0] == pytest.approx(12.706 * abs(first - second) / 2, rel=1e-3)
    assert Path("sweep/report.png").exists()


def test_runs_never_share_or_overwrite_a_folder(vaml_command):
    for _ in range(2):
        vaml_command(REACH, "steps=10 seed=0")
    first, second = Path("runs").iterdir()
    assert weights(first) == weights(second)
    with pytest.raises(SystemExit, match="already holds a run"):
        vaml_command(REACH, f"steps=10 seed=1 out={first}")
    assert weights(first) == weights(second)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("stepz=10", "stepz"),
        ("loss=vmal", "iter_vaml"),
        ("env.id=Pendulm-v1", "Did you mean"),
        ("env.id=nowhere:Task-v0", "nowhere"),
        ("+env.kwargs.gravity=1", "gravity"),
        ("steps=many", "steps must be of type int"),
        ("steps=-5", "negative"),
        ("model.width=0", "width must be a positive"),
        ("+model.widht=3", "model.widht"),
        ("+loss.mle.weight=1", r"loss=\[vaml,mle\]"),
        ("planner.gamma=1.5", "gamma"),
        ("planner.tremble=0.2", "set randomness"),
        ("env.id=FrozenLake-v1 planner.width=32", "add planner=fvi"),
        ("env.id=FrozenLake-v1 +planner.optimsm=2", "planner.optimsm"),
        ("reward=toys:missing", "toys:missing"),
        ("env.id=Random-v0 +env.kwargs.observation=text", "Text"),
        ("env.id=Random-v0 +env.kwargs.action=unbounded", "bounded Box"),
        ("data=absent.npz", "absent.npz"),
        ("trainer=ddp", "joblib"),
        ("trainer.accelerator=abacus", "abacus"),
        ("+trainer.precision=bf16-mixed", "model.bfloat16"),
        ("resume=true", "no run to resume"),
    ],
)
def test_a_mistake_is_named_and_leaves_no_run(overrides, message, vaml_command):
    with pytest.raises(SystemExit, match=message) as stop:
        vaml_command("train out=run", overrides)
    assert len(stop.value.code) < 500
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("fault", "error", "message"),
    [
        ("observation", SystemExit, "NaN"),
        ("reward", SystemExit, "reward nan"),
        ("raise", RuntimeError, "broke"),
    ],
)
def test_a_failing_environment_keeps_the_steps_so_far(fault, error, message, vaml_command):
    os.environ["TOY_FAULTS"] = "1"
    with pytest.raises(error, match=message):
        vaml_command(
            f"train env.id=Random-v0 +env.kwargs.fault={fault} steps=40 out=run loop.updates=5"
        )
    assert len(vaml.read_episodes("run/data.npz")) == 14


def test_steps_taken_before_a_failure_count_when_the_run_resumes(vaml_command):
    os.environ["TOY_FAULTS"] = "1"
    with pytest.raises(RuntimeError, match="broke"):
        vaml_command("train env.id=Random-v0 +env.kwargs.fault=raise steps=20 out=run", QUICK)
    before = vaml.read_episodes("run/data.npz").rewards
    vaml_command("train out=run resume=true evaluation.episodes=1")
    after = vaml.read_episodes("run/data.npz").rewards
    assert (len(before), len(after)) == (14, 20) and (after[:14] == before).all()
    assert not list(Path("run").glob("data-*"))


def test_a_nan_loss_keeps_the_steps_so_far(vaml_command):
    with pytest.raises(SystemExit, match=r"loss became (nan|inf)"):
        vaml_command(REACH, "steps=30 loop.learning_rate=1e30 out=run")
    assert len(vaml.read_episodes("run/data.npz")) == 20


def crash_in_round(monkeypatch, number):
    settle = vaml.training.Loop._settle

    def failing(loop, updates):
        if loop.round == number:
            raise MemoryError
        return settle(loop, updates)

    monkeypatch.setattr(vaml.training.Loop, "_settle", failing)


@pytest.mark.parametrize(
    "options",
    [
        "env.id=Reach-v0 steps=80 loss=value_equivalence planner.random_steps=20",
        "env.id=Pendulum-v1 env.time_limit=70 steps=280 encoder=mlp",
        "env.id=Reach-v0 steps=80 planner=cem model.members=2 planner.random_steps=0",
        "env.id=Reach-v0 steps=80 planner=mppi loss=multi_step",
        "env.id=CartPole-v1 steps=150 planner=linear",
        "env.id=FrozenLake-v1 steps=120",
        "data=logs/data.npz loop.rounds=4",
    ],
)
def test_a_resumed_run_ends_as_an_unbroken_one(options, vaml_command, monkeypatch):
    vaml_command(REACH, "steps=30 out=logs")
    vaml_command("train", options, QUICK, "out=whole")
    with monkeypatch.context() as patch, pytest.raises(MemoryError):
        crash_in_round(patch, 2)
        vaml_command("train", options, QUICK, "out=broken")
    vaml_command("train out=broken resume=true")
    assert weights("broken") == weights("whole")
    assert metrics("broken") == metrics("whole")


@pytest.mark.parametrize("planner", ["fvi", "sac"])
def test_a_finished_run_can_be_extended_but_not_changed(planner, vaml_command):
    vaml_command(REACH, f"steps=20 planner={planner} out=run")
    curve = metrics("run")["curve"]
    with pytest.raises(SystemExit, match="began with seed=0"):
        vaml_command("train out=run resume=true seed=1")
    with pytest.raises(SystemExit, match="foo"):
        vaml_command("train out=run resume=true steps=40 +trainer.foo=1")
    vaml_command("train out=run resume=true steps=40")
    assert metrics("run")["curve"][:-1] == curve
    assert metrics("run")["env_steps"] == 40
    assert vaml.load_agent("run").act(np.zeros(6)).shape == (6,)


def test_a_stored_run_imports_nothing_that_the_caller_does_not_name(vaml_command):
    code = "env.id=toys:Reach-v0 reward=toys:reach_reward critic=toys:reach_critic"
    vaml_command("train", code, QUICK, "steps=10 out=run")
    for command, remedy in [
        ("train out=run resume=true", "reward=toys:reach_reward"),
        ("evaluate run=run", "reward=my_module"),
        ("evaluate run=run reward=toys:reach_reward", "env.id=toys:Reach-v0"),
    ]:
        with pytest.raises(SystemExit, match=remedy):
            vaml_command(command)
    vaml_command("train out=run resume=true steps=20", code)
    assert metrics("run")["env_steps"] == 20

    config = yaml.safe_load(Path("run/config.yaml").read_text())
    config["model"] |= {"_target_": "this.s", "name": "${oc.env:HOME}"}
    Path("run/config.yaml").write_text(yaml.safe_dump(config))
    with pytest.raises(SystemExit, match=r"no model named '\$\{oc.env:HOME\}'"):
        vaml_command("train out=run resume=true", code)
    assert "this" not in sys.modules


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:999]), "damaged"),
        (Path.unlink, "no checkpoint.pt"),
        (lambda path: torch.save({"format": 99}, path), "newer"),
        (lambda path: torch.save(Path("anything"), path), "more than tensors"),
    ],
)
def test_a_spoiled_checkpoint_is_refused(spoil, message, vaml_command):
    vaml_command(REACH, "steps=30 out=run")
    spoil(Path("run/checkpoint.pt"))
    with pytest.raises(SystemExit, match=message):
        vaml_command("train out=run resume=true steps=40")


def test_a_full_disk_leaves_the_last_checkpoint_whole(vaml_command, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    vaml_command(REACH, "steps=10 out=run")
    before = Path("run/checkpoint.pt").read_bytes()
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="No space left"):
        patch.setattr(os, "fsync", full)
        vaml_command("train out=run resume=true steps=20")
    assert Path("run/checkpoint.pt").read_bytes() == before
    with pytest.raises(SystemExit, match="Cannot write"):
        vaml_command(REACH, "steps=10 out=run/checkpoint.pt/inside")


def test_offline_data_needs_no_environment_and_can_seed_an_online_run(vaml_command):
    vaml_command(REACH, "steps=50 out=logs")
    vaml_command("train data=logs/data.npz loop.rounds=2 out=offline", QUICK)
    assert "return" not in metrics("offline")
    assert vaml.ModelEnv(vaml.load_world("offline"), branch=False).time_limit == 10
    assert "log_likelihood" in vaml_command("evaluate run=offline data=logs/data.npz")
    vaml_command(REACH, "data=logs/data.npz steps=10 seed=1 out=seeded")
    assert metrics("seeded")["env_steps"] == 10
    assert len(vaml.load_world("seeded").origins.visits.unique(dim=0)) == 60


def test_text_labels_are_recorded_and_never_matched_to_an_environment(vaml_command):
    rows = "".join(f"{e},low,go,0,high,0,0\n{e},high,stop,1,low,1,0\n" for e in range(4))
    Path("logs.csv").write_text(
        f"episode,state,action,reward,next_state,terminated,truncated\n{rows}"
    )
    vaml_command("train data=logs.csv loop.rounds=1 out=run", QUICK)
    world = vaml.load_world("run")
    assert world.observations.space.values == ("high", "low")
    assert world.actions.space.values == ("go", "stop")
    assert "log_likelihood" in vaml_command("evaluate run=run data=logs.csv")
    with pytest.raises(SystemExit, match="in text"):
        vaml_command("train data=logs.csv env.id=FrozenLake-v1")


def test_a_users_folder_adds_environments_and_experiments(vaml_command):
    for name, text in [
        ("env/reach", "defaults: [default, _self_]\nid: toys:Reach-v0"),
        ("experiment/mine", "# @package _global_\ndefaults:\n  - override /env: reach\nsteps: 12"),
    ]:
        Path("mine", name).parent.mkdir(parents=True)
        Path(f"mine/{name}.yaml").write_text(text)
    vaml_command("train --config-dir mine experiment=mine out=run", QUICK)
    assert metrics("run")["env_steps"] == 12


def test_the_automatic_planner_takes_the_options_of_its_choice(vaml_command):
    vaml_command("train env.id=FrozenLake-v1 +planner.optimism=2.0 steps=20 out=run", QUICK)
    planner = vaml.load_agent("run").planner
    assert (planner.optimism, planner.gamma) == (2.0, 0.99)


def test_help_does_not_import_torch():
    for arguments in (["--help"], ["train", "--help"]):
        command = [sys.executable, "-X", "importtime", "-m", "vaml", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "usage: vaml" in done.stdout
        assert "torch" not in done.stderr


def test_a_missing_launcher_names_the_install_command(vaml_command):
    Path("mine/hydra/launcher").mkdir(parents=True)
    Path("mine/hydra/launcher/far.yaml").write_text("defaults: [not_installed]")
    with pytest.raises(SystemExit, match=r'pip install "\.\[launchers\]"$'):
        vaml_command("train -m hydra/launcher=far --config-dir mine")


def test_a_missing_extra_names_the_install_command(vaml_command, monkeypatch):
    monkeypatch.setitem(sys.modules, "stable_baselines3", None)
    with pytest.raises(SystemExit, match=r'pip install "\.\[sb3\]"'):
        vaml_command("train experiment=mbpo")


@pytest.mark.parametrize(
    ("options", "target"),
    [
        ("env.id=CliffWalking-v1 steps=2000 loop.updates=300", -13),
        ("env.id=Reach-v0 steps=1000", -7),  # The optimum is -3.2; idling, -20.
    ],
)
def test_it_learns(options, target, vaml_command):
    vaml_command("train", options, "evaluation.curve_episodes=0 evaluation.episodes=25 out=run")
    assert metrics("run")["return"] >= target


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss", ["vaml", "mle", "iter_vaml", "vagram", "value_equivalence", "multi_step"]
)
def test_it_learns_pendulum(loss, vaml_command):
    vaml_command(f"train loss={loss} steps=1600 evaluation.curve_episodes=0 out=run")
    assert metrics("run")["return"] >= -250


def test_a_report_keeps_different_experiments_apart(vaml_command):
    for out, options in enumerate(["", "seed=1", "model=exponential model.cells=2"]):
        vaml_command(f"train env.id=FrozenLake-v1 steps=10 out=runs/{out}", options, QUICK)
    vaml_command("report")
    assert pd.read_csv("runs/report.csv").seeds.tolist() == [2, 1]


def test_evaluate_can_change_the_environment(vaml_command):
    vaml_command(REACH, "steps=10 out=run")
    vaml_command("evaluate -m run=run episodes=2 +env.time_limit=3")
    (found,) = Path("runs").rglob("evaluation.json")
    assert len(json.loads(found.read_text())["rollout_errors"]) == 3


def test_a_loss_waits_for_repeated_draws_until_the_data_is_complete(vaml_command):
    with pytest.raises(SystemExit, match="comes up 8 times"):
        vaml_command("train env.id=Blackjack-v1 loss=box steps=30 out=run", QUICK)
    assert len(vaml.read_episodes("run/data.npz")) == 30


def test_a_report_has_room_for_many_long_labels(tmp_path):
    groups = {f"seed={i} " + "some.option=value " * 12: [[(1, 0), (2, i)]] for i in range(15)}
    figure = plots.learning_curves({"task": groups})
    plots.save_figure(figure, tmp_path / "report.png")
    figure.draw_without_rendering()  # Saving laid it out at another resolution.
    curves, legend = figure.axes[0].get_window_extent(), figure.legends[0].get_window_extent()
    assert curves.height > 2 * figure.dpi and not curves.overlaps(legend)


def test_a_model_free_baseline_does_not_lengthen_a_reports_labels(vaml_command):
    vaml_command(REACH, "steps=10 out=runs/ours")
    shutil.copytree("runs/ours", "runs/sac")
    Path("runs/sac/config.yaml").write_text("{env: {id: Reach-v0}, steps: 10, loss: [sac]}")
    vaml_command("report runs=runs")
    assert pd.read_csv("runs/report.csv").run.tolist() == ["loss=vaml", "loss=sac"]

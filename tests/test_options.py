"""Each option is applied or refused, and paths are taken literally."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch
from toys import TINY

import vaml
from vaml.cli import returns
from vaml.cli.main import main
from vaml.cli.plugins import names_module

FIXTURES = Path(__file__).parent / "fixtures"
LOG = Path(__file__).parent / "data/logs/two_actions.csv"
EVALUATE = f"evaluate run={FIXTURES}/agent"


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train data=", "data= is empty"),
        ("train env.id=", "env.id= is empty"),
        ("train -m out=", "out= is empty"),
        ("train +gamma=0.5", "no option gamma"),
        ("train ~threads", "Do not remove threads"),
        ("train env.id=a(b", "cannot read env.id"),
        ("train env.noise=0.1", "Add env.distractors"),
        ("train env.id=FrozenLake-v1 model.width=32", "model.width does not apply"),
        ("train env.id=FrozenLake-v1 model=exponential model.bins=8", "model.bins does not apply"),
        ("train env.id=FrozenLake-v1 +env.kwargs.map_name=5x5", "KeyError: '5x5'"),
        ("train loss=mle features=rbf", "features does not apply"),
        ("train loop.rounds=3", "loop.rounds does not apply"),
        ("train loop.learning_rate=nan", "must be a number"),
        ("train sep=;", "sep does not apply"),
        ("train reward=toys:QUICK", "not a function"),
        ("train evaluation.curve_episodes=-1", "0 or more"),
        ("train +evaluation.progress=false", "no option evaluation.progress"),
        (f"train data={LOG} env.repeat=2", "env.repeat does not apply"),
        ("train +trainer.limit_train_batches=1", "cannot apply trainer.limit_train_batches"),
        ("train +trainer.gradient_clip_val=1", "cannot apply trainer.gradient_clip_val"),
        ("train +trainer.max_time=soon", "Lightning refuses"),
        ("train -m steps=-1,-2", "negative"),
        (f"{EVALUATE} video=101", "up to episodes=100"),
        (f"{EVALUATE} cvar=10", "share of the episodes"),
        (f"{EVALUATE} policy=toys:missing", "Cannot find policy"),
        (f"{EVALUATE} data={LOG} video=true", "video does not apply"),
        ("train +logger.csv.name=x", "logger.csv names no class"),
        ("train +logger.mine._target_=pathlib.Path", "not a class of Lightning loggers"),
        ("train logger=csv +logger.csv.nmae=x", "nmae"),
        ("train envs=0", "envs must be a positive"),
        ("train envs=2 vectorize=threads", "sync, or async"),
        ("train vectorize=async", "Add envs=4"),
        (f"train data={LOG} envs=2", "envs does not apply"),
        (f"{EVALUATE} vectorize=async", "vectorize does not apply"),
        (f"{EVALUATE} policy=builtins:len", "The policy gave 3"),
        ("train +trainer.logger=false", "logger= chooses"),
        (f"{EVALUATE} +gamma=0.5", "no option gamma"),
        (f"{EVALUATE} threads=0", "threads 1 or more"),
        (f"{EVALUATE} seed=-1", "seed must be 0 or more"),
        (f"{EVALUATE} device=abacus", "Use device=cpu"),
        (f"{EVALUATE} device=cuda:{torch.cuda.device_count()}", "Use device=cpu"),
        (f"{EVALUATE} reward=toys:reach_reward", "trained without reward="),
        (f"{EVALUATE} data={LOG} +env.time_limit=3", "env.time_limit does not apply"),
        (f"{EVALUATE} env.id=Counter-v0", "Use the task that it was trained on"),
        (f"returns run={FIXTURES}/agent env.id=Counter-v0", "Use the task"),
        (f"returns data={LOG} columns=reward", "columns maps"),
        (f"returns data={LOG} episodes=5", "episodes does not apply"),
        (f"returns data={LOG} paper.beta=5", "paper.beta does not apply"),
        ("report target=abc", "target must be of type float"),
        ("train env.id=Deliveries-v0 +env.kwargs.states=1000000000", "limit is 100,000"),
        ("train env.id=Deliveries-v0 +env.kwargs.actions=100000", "limit is 10,000"),
        ("train model.width=1000000", "limit is 10,000"),
        ("train model.width=10000 model.members=100", "limit is 200,000,000"),
        ("train env.distractors=100000", "limit is 5,000"),
        ("train loop.batch_size=1000000000", "limit is 100,000"),
    ],
)
def test_a_mistake_gets_one_short_message(command, message, vaml_command, capsys):
    with pytest.raises(SystemExit, match=message) as stop:
        vaml_command(command, "out=new")
    assert len(stop.value.code) < 400 and "\n" not in stop.value.code
    assert capsys.readouterr().err == ""
    assert {path.name for path in Path().rglob("*")} <= {"new", "multirun.yaml"}


@pytest.fixture
def options_of(vaml_command, monkeypatch):
    """The options that each job of `vaml returns` gets from these words."""

    def parse(*words):
        jobs = []
        monkeypatch.setattr(returns, "run", jobs.append)
        monkeypatch.setattr(sys, "argv", ["vaml", "returns", *words])
        main()
        return jobs

    return parse


@pytest.mark.parametrize(
    "path",
    [
        "a,b.csv",
        "log (1).csv",
        "größe.csv",
        "lr=0.1.csv",
        "bob's.csv",
        "1.10",
        "2024_01",
        "a\\'b\\",
    ],
)
def test_paths_are_taken_literally(path, options_of):
    (options,) = options_of(f"data={path}", f"out={path}")
    assert (options["data"], options["out"]) == (path, path)


def test_marks_and_sheets_are_taken_literally(options_of):
    (options,) = options_of("sep=;", "decimal=,", "thousands='", "sheet=2024")
    assert [options[name] for name in ("sep", "decimal", "thousands", "sheet")] == [*";,'", "2024"]


def test_hydras_quotes_sweeps_and_references_still_work(options_of):
    (options,) = options_of('decimal=","', "data=null", "out=runs/${seed}")
    assert (options["decimal"], options["data"], options["out"]) == (",", None, "runs/0")
    jobs = options_of("-m", "data=a b.csv,c.csv", "sep=,", "out=1.10")
    assert [(job["data"], job["out"]) for job in jobs] == [
        ("a b.csv", "1.10/0"),
        ("c.csv", "1.10/1"),
    ]
    Path("a,${b}.csv").touch()
    assert [job["data"] for job in options_of("-m", "data=a,${b}.csv")] == ["a,${b}.csv"]


def test_a_users_config_never_silently_loses_to_a_shipped_one(vaml_command):
    Path("mine/experiment").mkdir(parents=True)
    Path("mine/experiment/quick.yaml").write_text("# @package _global_\nsteps: 10")
    with pytest.raises(SystemExit, match="Rename it"):
        vaml_command("train --config-dir mine experiment=quick")


def test_evaluate_merges_the_environments_arguments_and_checks_its_spaces(vaml_command):
    vaml_command("train env.id=Random-v0 +env.kwargs.observation=mixed steps=10 out=run", TINY)
    vaml_command("evaluate -m run=run episodes=1 +env.kwargs.fault=raise out=there")
    assert len(json.loads(Path("there/0/evaluation.json").read_text())["fit"]) == 5
    for change in ("action=multidiscrete", "observation=binary"):
        with pytest.raises(SystemExit, match="Use the task"):
            vaml_command(f"evaluate run=run +env.kwargs.{change}")


def test_only_shimmys_ids_need_no_repeating(vaml_command):
    assert all(map(names_module, ["evil:dm_control/a-v0", "shimmy.x:dm_control/a", "shimmy:A-v0"]))
    task = "env.id=shimmy:dm_control/cartpole-swingup-v0 env.time_limit=5"
    vaml_command("train", task, TINY, "steps=5 out=run")
    assert "env_steps 10" in vaml_command("train out=run resume=true steps=10")
    assert "return" in vaml_command("evaluate run=run episodes=1")
    assert os.getcwd() not in sys.path  # noqa: PTH109


def test_an_agent_saved_from_python_is_evaluated_in_a_named_environment(vaml_command):
    shutil.copytree(FIXTURES / "agent", "run")
    vaml.load_agent("run").save("alone")
    for run in ("run", "alone"):
        vaml_command(f"evaluate run={run} env.id=Pendulum-v1 +env.time_limit=20 episodes=2")
    assert Path("alone/evaluation.json").read_text() == Path("run/evaluation.json").read_text()

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf

import vaml
from vaml.cli import returns
from vaml.cli.main import config_directory
from vaml.errors import VamlError

NAMES = ["a", "é", "\x1b[2Jc"]


@pytest.fixture
def command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])

    def run(options, name="returns", module=returns):
        with initialize_config_dir(str(config_directory())):
            module.run(OmegaConf.to_container(compose(name, options.split()), resolve=True))

    return run


def test_labels_from_a_file_stay_text(command, tmp_path, capsys):
    labels = ["=1+1", "007", "$\\bad$"]
    rows = {"episode": range(30), "who": labels * 10, "profit": [1, 2, 3] * 10}
    pd.DataFrame(rows).assign(terminated=True, truncated=False).to_csv("log.csv", index=False)
    options = "data=log.csv columns={state:who,reward:profit} quantiles=[0.25] cvar=0.05 out=a"
    command(options)

    assert "Estimate: Bellman, for each state" in capsys.readouterr().out
    assert vaml.load_returns("a").mean(labels).tolist() == pytest.approx([1, 2, 3])
    cells = pd.read_csv("a/cells.csv")
    assert list(cells) == ["cell", "count", "mean", "q25", "cvar5", "states"]
    assert cells["count"].tolist() == [10] * 3
    assert cells["states"].tolist() == [f"'{label}" for label in labels]
    assert sorted(pd.read_csv("a/states.csv")["mean"]) == pytest.approx([1, 2, 3])
    assert {path.name for path in tmp_path.glob("a/*.png")} == {
        "distributions.png",
        "partition.png",
    }
    with pytest.raises(VamlError, match="already holds"):
        command(options)


def test_an_environment_with_the_users_policy(command, tmp_path):
    (tmp_path / "climbing.py").write_text("def policy(observation):\n    return 0\n")
    command("env.id=vaml/GridWorld-v0 policy=climbing:policy method=paper paper.beta=152 out=a")
    model = vaml.load_returns("a")
    assert model.counts.sum() == 200  # Going up ends each episode at once.
    assert model.cell(np.arange(16)).tolist() == [0] * 8 + [1] * 8


def test_pendulum_is_valued_beyond_its_time_limit(command):
    command("env.id=Pendulum-v1 env.time_limit=20 episodes=10 markov=false out=a")
    assert (vaml.load_returns("a").cells.mean < -330).all()  # The most that 20 steps can cost.


def test_a_runs_environment_can_be_changed(command, capsys):
    run = Path(__file__).parents[1] / "fixtures" / "agent"
    command(f"run={run} env.time_limit=3 episodes=2 markov=false out=a")
    assert "Played 6 steps in 2 episodes" in capsys.readouterr().out


@pytest.mark.slow
def test_a_trained_agent_is_valued_with_its_own_discount(command):
    from vaml.cli import train

    lake = "env.id=FrozenLake-v1 +env.kwargs.is_slippery=false"
    command(f"{lake} steps=1500 out=agent", "train", train)
    command("run=agent episodes=20 out=a")
    model = vaml.load_returns("a")
    assert model.gamma == vaml.load_agent("agent").planner.gamma
    assert model.mean([0]) == pytest.approx(model.gamma**5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("", "one source"),
        ("data=a.csv env.id=b", "one source"),
        ("data=a.csv policy=a:b", "policy"),
        ("data=a.csv", "no file a.csv"),
        ("run=nowhere", "holds no run"),
        ("data=", "path is empty"),
        ("data=a.csv columns=reward", "columns maps"),
        ("data=a.csv env.time_limit=3", "env.time_limit does not apply"),
        ("env.id=Taxi-v4 encoding=cp1252", "how to read a file"),
        ("env.id=Taxi-v4 gamma=1.2", "gamma"),
        ("env.id=Taxi-v4 method=best", "method"),
        ("env.id=Taxi-v4 cvar=10", "levels"),
        ("env.id=Taxi-v4 episodes=many", "episodes"),
        ("env.id=Taxi-v4 method=paper paper.beta=high", "paper.beta"),
    ],
)
def test_bad_options_are_named_and_leave_nothing(command, options, message, tmp_path):
    with pytest.raises(VamlError, match=message):
        command(f"{options} out=a")
    assert not (tmp_path / "a").exists()


def test_what_was_read_and_what_is_unknown_are_printed(command, tmp_path, capsys):
    rows = [f"{i};{step};{name};0,5;0" for i in range(9) for step, name in enumerate(NAMES)]
    lines = ["episode;step;Größe;reward;terminated", *rows[:1], *rows[2:]]
    (tmp_path / "log.csv").write_text("\n".join(lines), "cp1252")
    command("data=log.csv encoding=cp1252 columns={state:'Größe'} gamma=0.9 out=a")
    printed = capsys.readouterr().out
    assert "26 steps in 10 episodes (0 terminated, 10 cut short)" in printed
    assert r"state: Größe (category of 3: \x1b[2Jc, a, é)" in printed
    assert "'step' has gaps: 1 in all" in printed
    assert "Some returns are unknown" in printed
    assert "\x1b" not in printed
    states = pd.read_csv("a/states.csv", index_col="Größe")
    assert states.loc["a", ["count", "unknown"]].tolist() == pytest.approx([9, 0.9**3])
    assert states["mean"].isna().all()

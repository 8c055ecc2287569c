"""`vaml report`, on runs whose results are written here."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

from vaml import plots


def write_runs(task, loss, returns, **options):
    for seed, score in enumerate(returns):
        folder = Path("runs", str(len(list(Path().glob("runs/*")))))
        folder.mkdir(parents=True)
        config = {"env": {"id": task}, "loss": [loss], "seed": seed} | options
        metrics = {"finished": True, "model_parameters": 1, "held_out": {}, "env_steps": 20}
        metrics |= {"return": score, "return_interval": 2.0, "curve": [[10, 0], [20, score]]}
        (folder / "config.yaml").write_text(yaml.safe_dump(config))
        (folder / "metrics.json").write_text(json.dumps(metrics))


def test_methods_are_compared_across_tasks_of_any_scale(vaml_command):
    for task, unit in [("Small-v0", 1), ("mine:Large-v0", 1000)]:
        write_runs(task, "vaml", [8 * unit, 10 * unit], steps=unit)
        write_runs(task, "mle", [0, 4 * unit], steps=unit)
    write_runs("Small-v0", "box", [5], steps=1)
    assert "leaves out loss=box" in vaml_command("report")
    table = pd.read_csv("runs/report-iqm.csv", index_col="run")
    assert table.loc["loss=vaml"].tolist() == pytest.approx([2, 4, 0.9, 0.8, 1.0])
    assert table.loc["loss=mle"].tolist() == pytest.approx([2, 4, 0.2, 0.0, 0.4])
    assert pd.read_csv("runs/report.csv").episode_interval.tolist() == [2] * 5
    assert Path("runs/report-iqm.pdf").read_bytes().startswith(b"%PDF")

    with pytest.raises(SystemExit, match="for Large-v0"):
        vaml_command("report range={Small-v0:[0,20]}")
    vaml_command("report range={Small-v0:[0,20],Large-v0:[0,20000]}")
    assert pd.read_csv("runs/report-iqm.csv").iqm.tolist() == pytest.approx([0.45, 0.1])


def test_a_users_text_stays_text(vaml_command):
    write_runs("=1+1", "a|b", [-1.5])
    write_runs("[x]--<b>", "\\input{x} 5% $_\n\x1b", [12345.6])
    assert "\x1b" not in vaml_command("report")
    assert pd.read_csv("runs/report.csv").task[0] == "'=1+1"
    markdown, latex = (Path(f"runs/report.{kind}").read_text() for kind in ("md", "tex"))
    assert r"| =1+1 | loss=a\|b | 1 | 20 | -1.5 | - |" in markdown
    assert r"| \[x\]--\<b\> | loss=\\input{x} 5% \$\_\\n\\x1b | 1 | 20 | 12346 |" in markdown
    assert r"=1+1 & loss=a\textbar{}b & 1 & 20 & $-$1.5 &" in latex
    assert (
        r"{[}x{]}-{}-\textless{}b\textgreater{} & loss=\textbackslash{}input\{x\} 5\% \$\_" in latex
    )


@pytest.mark.parametrize("name", ["report.md", "report.tex", "report.pdf", "report-iqm.csv"])
def test_a_users_file_is_left_alone(name, vaml_command):
    write_runs("Small-v0", "vaml", [1])
    Path("runs", name).write_text("mine")
    with pytest.raises(SystemExit, match=name):
        vaml_command("report")
    assert Path("runs", name).read_text() == "mine"


@pytest.mark.parametrize(("seeds", "lines", "bands"), [(1, 1, 0), (2, 3, 0), (5, 1, 1)])
def test_few_seeds_are_each_drawn(seeds, lines, bands):
    curves = [[(1, -1200), (2, score)] for score in np.linspace(-1000, -150, seeds)]
    (axis,) = plots.learning_curves({"Pendulum-v1": {"vaml": curves}}).axes
    assert (len(axis.lines), len(axis.collections)) == (lines, bands)
    assert -1300 < axis.get_ylim()[0] < axis.get_ylim()[1] < 0

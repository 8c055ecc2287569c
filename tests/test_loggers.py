"""Lightning's loggers, chosen in the config."""

import json
import sys
from pathlib import Path

import pandas as pd
import pytest
import yaml
from toys import TINY

REACH = f"train env.id=Reach-v0 {TINY} steps=10"
OWN = """
from lightning.pytorch.loggers import CSVLogger

class Mine(CSVLogger):
    def __init__(self, save_dir, key):
        super().__init__(save_dir, "mine")
"""


def test_several_loggers_get_the_scores_and_keep_them_through_a_resume(vaml_command):
    assert "±" in vaml_command(REACH, "logger=[csv,tensorboard] out=run")
    vaml_command("train out=run resume=true steps=20")
    first, second = (pd.read_csv(f"run/csv/version_{n}/metrics.csv") for n in (0, 1))
    metrics = json.loads(Path("run/metrics.json").read_text())
    assert pd.concat([first, second])[["step", "return"]].values.tolist() == [
        pytest.approx(point) for point in metrics["curve"]
    ]
    assert second.return_interval[0] == pytest.approx(metrics["return_interval"])
    assert (
        yaml.safe_load(Path("run/csv/version_0/hparams.yaml").read_text())["env.id"] == "Reach-v0"
    )
    assert len(list(Path("run").glob("events.*"))) == 2


def test_a_stored_run_keeps_no_option_of_a_logger_and_imports_none(vaml_command):
    Path("own_logger.py").write_text(OWN)
    own = "logger=none +logger.mine._target_=own_logger.Mine +logger.mine.key=SECRET"
    vaml_command(REACH, own, "out=run")
    assert Path("run/mine/version_0/metrics.csv").exists() and not list(
        Path("run").glob("events.*")
    )
    assert not any(b"SECRET" in path.read_bytes() for path in Path("run").rglob("*.*"))

    del sys.modules["own_logger"]
    config = yaml.safe_load(Path("run/config.yaml").read_text())
    for stored in (config["logger"], {"mine": {"_target_": "own_logger.Mine"}}):
        Path("run/config.yaml").write_text(yaml.safe_dump(config | {"logger": stored}))
        vaml_command("evaluate run=run episodes=1")
        with pytest.raises(SystemExit, match="Give the logger again"):
            vaml_command("train out=run resume=true steps=20")
    assert "env_steps 20" in vaml_command("train out=run resume=true steps=20 logger=none")
    assert "own_logger" not in sys.modules

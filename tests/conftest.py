import os
import sys
from unittest import mock

import pytest
import torch

from vaml.cli.main import main

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--device", default="cpu", help="Where tests train: cpu or cuda.")


@pytest.fixture
def device(pytestconfig):
    return pytestconfig.getoption("device")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def vaml_command(monkeypatch, tmp_path, capsys, device):
    """Runs `vaml ...` in this process, in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*parts):
        words = " ".join(parts).split()
        if device != "cpu" and words[:1] == ["train"]:
            words.append(f"trainer.accelerator={device}")
        monkeypatch.setattr(sys, "argv", ["vaml", *words])
        main()
        return capsys.readouterr().out

    with mock.patch.dict(os.environ):
        yield run

import os
import sys
from unittest import mock

import pytest
import torch

from vaml.cli.main import main

os.environ["OMP_NUM_THREADS"] = "1"
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.fixture
def vaml_command(monkeypatch, tmp_path, capsys):
    """Runs `vaml ...` in this process, in an empty folder, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    monkeypatch.setattr("signal.signal", lambda *_: None)

    def run(*parts):
        monkeypatch.setattr(sys, "argv", ["vaml", *" ".join(parts).split()])
        main()
        return capsys.readouterr().out

    with mock.patch.dict(os.environ):
        yield run

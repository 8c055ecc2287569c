"""Signals, requeueing, ranks and time limits, within one process."""

import itertools
import json
import os
import signal
from pathlib import Path

import pytest
from lightning.pytorch.utilities import rank_zero_only
from toys import TINY, Rig

RIG = f"train env.id=Rig-v0 steps=50 {TINY}"
set_handler = signal.signal  # The command's fixture disables it.


@pytest.fixture
def send(vaml_command, monkeypatch):
    """Raises signals in the middle of the fourth episode, in a process with these handlers."""
    usual = {number: signal.getsignal(number) for number in signal.Signals}

    def arrange(handlers):
        def handle(number, handler):  # As in a launcher's worker, where the command sets none.
            is_the_commands = getattr(handler, "__module__", None) == "vaml.cli.main"
            return None if is_the_commands else set_handler(number, handler)

        def hook(calls=itertools.count()):  # noqa: B008
            for number in handlers if next(calls) == 34 else ():
                signal.raise_signal(number)

        for pair in handlers.items():
            set_handler(*pair)
        monkeypatch.setattr(signal, "signal", handle)
        monkeypatch.setattr(Rig, "hook", hook)

    yield arrange
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR2):
        set_handler(number, usual[number])


def requeue(*_):
    raise SystemExit(-1)


def results(run):
    return [Path(run, name).read_bytes() for name in ("weights.safetensors", "metrics.json")]


@pytest.mark.parametrize(
    ("handlers", "status"),
    [
        ({signal.SIGTERM: signal.SIG_DFL}, 143),
        ({signal.SIGINT: signal.default_int_handler}, 130),
        ({signal.SIGTERM: lambda *_: None, signal.SIGUSR2: requeue}, -1),
    ],
)
def test_a_stopped_job_resumes_by_itself_as_an_unbroken_one(handlers, status, vaml_command, send):
    vaml_command(RIG, "out=whole")
    send(handlers)
    with pytest.raises(SystemExit) as stop:
        vaml_command(RIG, "out=run")
    assert stop.value.code == status
    assert not json.loads(results("run")[1])["finished"]
    os.environ["SLURM_RESTART_COUNT"] = "1"
    vaml_command(RIG, "out=run")
    assert results("run") == results("whole")


def test_a_process_that_ignores_sigterm_trains_on(vaml_command, send):
    send({signal.SIGTERM: lambda *_: None})
    assert "env_steps 50" in vaml_command(RIG, "out=run")


def test_resume_starts_a_run_that_the_command_describes(vaml_command):
    for _ in range(2):
        assert "env_steps 5" in vaml_command(
            "train resume=true steps=5 env.time_limit=5 out=a", TINY
        )


def test_one_device_ignores_the_clusters_ranks(vaml_command, monkeypatch):
    os.environ |= {"SLURM_NTASKS": "4", "SLURM_PROCID": "1", "SLURM_JOB_NAME": "job"}
    monkeypatch.setattr(rank_zero_only, "rank", 1)  # As Lightning reads it on import.
    vaml_command(RIG, "steps=10 out=run")
    assert list(Path("run").glob("events.out.*")) and Path("run/config.yaml").exists()


def test_max_time_stops_between_rounds(vaml_command):
    vaml_command(RIG, "out=whole")
    assert "Time ran out" in vaml_command(RIG, "+trainer.max_time=00:00:00:00 out=run")
    assert json.loads(results("run")[1])["env_steps"] == 20
    vaml_command("train out=run resume=true")
    assert results("run") == results("whole")

"""The command as a process: signals, ranks, launchers and installs."""

import json
import os
import random
import resource
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from toys import QUICK

import vaml

ROOT = Path(__file__).parents[1]
VAML = [sys.executable, "-m", "vaml"]
LONG = f"train env.id=Pendulum-v1 env.time_limit=20 {QUICK} steps=1500"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def run(*parts, program=VAML):
    done = subprocess.run(
        [*program, *" ".join(parts).split()], capture_output=True, text=True, timeout=900
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def start(*parts, **options):
    def default_interrupt():  # Test runners may ignore it, and children inherit that.
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    options = {"preexec_fn": default_interrupt, "stderr": subprocess.DEVNULL} | options
    return subprocess.Popen([*VAML, *" ".join(parts).split()], **options)


def wait_until(condition, process, pause=0.01):
    while not condition():
        assert process.poll() is None
        time.sleep(pause)


def metrics(run):
    return json.loads(Path(run, "metrics.json").read_text())


@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_keeps_the_work(sent, status):
    with start(LONG, "out=run") as process:
        wait_until(Path("run/checkpoint.pt").exists, process)
        process.send_signal(sent)
        assert process.wait(60) == status
    assert vaml.load_agent("run").planner.trained


@pytest.mark.slow
@pytest.mark.parametrize(("sent", "status"), [(signal.SIGTERM, 143), (signal.SIGINT, 130)])
def test_a_signal_to_all_environments_processes_keeps_the_work(sent, status):
    with start(LONG, "out=run envs=2 vectorize=async", start_new_session=True) as process:
        wait_until(Path("run/checkpoint.pt").exists, process)
        os.killpg(process.pid, sent)
        assert process.wait(60) == status
    assert len(vaml.read_episodes("run/data.npz")) >= metrics("run")["env_steps"]


def test_two_ranks_share_one_folder_and_learn_as_well_as_one(vaml_command):
    from vaml.envs import make_env, run_episodes

    env = make_env("Pendulum-v1")
    env.action_space.seed(0)
    run_episodes(lambda: env, lambda _: env.action_space.sample(), 20).save("logs.npz")
    options = "train data=logs.npz loss=mle loop.rounds=2 loop.updates=200 trainer.progress=false"
    vaml_command(options, "out=one")
    run(options, "trainer=ddp")
    (two,) = Path("runs").iterdir()
    assert {path.name for path in Path().iterdir()} == {"logs.npz", "one", "runs"}
    assert (
        metrics(two)["held_out"]["log_likelihood"]
        > metrics("one")["held_out"]["log_likelihood"] - 0.3
    )
    with pytest.raises(SystemExit, match="Under -m"):
        vaml_command(options, "trainer=ddp seed=1,2 -m")


@pytest.mark.slow
def test_a_run_killed_twenty_times_ends_as_an_unbroken_one():
    options, rng = f"{LONG} steps=4000", random.Random(0)
    run(options, "out=whole")
    for kill in range(20):
        for partial in Path("killed").glob(".*.partial"):
            partial.unlink()
        with start(options if kill == 0 else "train resume=true", "out=killed") as process:
            if kill % 4 == 0:  # While starting.
                wait_until(Path("killed/config.yaml").exists, process)
                time.sleep(rng.uniform(0.05, 2))
            else:  # In the middle of a save, or at any moment after one.
                name = rng.choice(["checkpoint.pt", "weights.safetensors", "data.npz"])
                wait_until(Path(f"killed/.{name}.partial").exists, process, pause=0)
                time.sleep(rng.choice([0, rng.uniform(0, 0.1)]))
            process.kill()
        assert process.returncode == -signal.SIGKILL
    run("train resume=true out=killed")
    assert metrics("killed") == metrics("whole")
    assert (
        Path("killed/weights.safetensors").read_bytes()
        == Path("whole/weights.safetensors").read_bytes()
    )


@pytest.mark.slow
def test_a_file_size_limit_is_a_clear_error_and_the_run_resumes():
    run(LONG, "steps=20 out=run")
    before = Path("run/checkpoint.pt").read_bytes()

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(before) - 1000,) * 2)

    with start(
        "train out=run resume=true steps=40", preexec_fn=limit, stderr=subprocess.PIPE
    ) as process:
        message = process.communicate()[1].decode()
    assert "Cannot write run/checkpoint.pt" in message and "Traceback" not in message
    assert Path("run/checkpoint.pt").read_bytes() == before
    assert "env_steps 40" in run("train out=run resume=true")


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["local", "submitit_local"])
def test_sweeps_run_through_launchers(launcher):
    run(LONG, f"steps=20 seed=1,2 hydra/launcher={launcher} -m")
    (sweep,) = Path("runs").iterdir()
    assert [metrics(sweep / job)["env_steps"] for job in "01"] == [20, 20]


def test_the_slurm_config_composes():
    launcher = run("train hydra/launcher=slurm --cfg hydra -p hydra.launcher")
    assert "SlurmLauncher" in launcher and "max_num_timeout: 20" in launcher


PREEMPTION = """
import os, pathlib, signal, toys

def hook():
    if pathlib.Path("sweep/0/checkpoint.pt").exists() and not pathlib.Path("preempted").exists():
        pathlib.Path("preempted").touch()
        signal.raise_signal(signal.SIGTERM)
        signal.raise_signal(signal.SIGUSR2)

toys.Rig.hook = hook
"""


@pytest.mark.slow
def test_a_preempted_job_is_requeued_and_resumes(vaml_command, monkeypatch):
    options = f"train env.id=Rig-v0 steps=60 {QUICK}"
    vaml_command(options, "out=whole")
    Path("preemption.py").write_text(PREEMPTION)
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, [ROOT, ROOT / "tests"])))
    run(options, "plugins=[preemption] hydra/launcher=submitit_local out=sweep -m")
    assert Path("preempted").exists() and metrics("sweep/0") == metrics("whole")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_it_installs_and_runs_outside_the_checkout(source):
    run("-m venv venv", program=[sys.executable])
    pip, command = [str(Path("venv/bin/pip").absolute())], [str(Path("venv/bin/vaml").absolute())]
    if source == "wheel":
        subprocess.run([*pip, "wheel", "-q", "--no-deps", ROOT], check=True)
        (target,) = Path().glob("*.whl")
    else:
        target = f"git+{ROOT.as_uri()}"
    options = ["install", "-q", "--no-compile"]
    subprocess.run([*pip, *options, target], check=True, env=os.environ | {"PYTHONPATH": ""})
    assert "env_steps 40" in run(LONG, "steps=40 out=run", program=command)
    run("returns run=run episodes=10 out=returns", program=command)
    assert Path("returns/weights.safetensors").exists()


def test_an_agent_over_learned_cells_loads_in_a_new_process(vaml_command):
    vaml_command("returns env.id=CartPole-v1 episodes=20 out=cells")
    vaml_command(
        "train env.id=CartPole-v1 steps=10 out=run",
        "planner=linear features=learned features.run=cells",
        QUICK,
    )
    assert "value_error" in run("evaluate run=run episodes=2")

"""Training on logs: without rewards, and with the spaces that only logs have."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from stable_baselines3 import PPO
from toys import QUICK, TINY, first_action

import vaml
from vaml.envs.sb3 import ModelVecEnv

LOGS = Path(__file__).parent / "data/logs"
ONCE = "loop.rounds=1 out=run"


def write_log(states=("temp", "grade"), actions=("power",), reward="profit"):
    """A small plant's log, and the options that read it."""
    rng, rows = np.random.default_rng(0), np.arange(60)
    pd.DataFrame(
        {
            "episode": rows // 10,
            "temp": rng.normal(60, 2, 60),
            "grade": rng.choice(["A", "B"], 60),
            "power": rng.uniform(0, 100, 60),
            "setpoint": rng.choice([0, 50, 100], 60),
            "valve": rng.choice(["open", "shut"], 60),
            "profit": rng.normal(size=60),
            "terminated": rows % 20 == 9,
        }
    ).to_csv("log.csv", index=False)
    names = f"state:[{','.join(states)}],action:[{','.join(actions)}],reward:{reward}"
    return f"data=log.csv columns={{{names}}}"


def test_a_log_without_rewards_gives_dynamics_and_no_rewards(vaml_command):
    log = write_log(reward="null")
    for option in ("planner=cem", "loss=vaml", "env.id=InPlace-v0 steps=10"):
        with pytest.raises(SystemExit, match=r"without rewards|needs a value"):
            vaml_command("train out=run", option, log.replace(",grade", ""))
    assert "mle: log_likelihood" in vaml_command("train", log, TINY, ONCE)
    vaml_command("train out=run resume=true loop.rounds=2")
    assert "reward_error" not in vaml_command("evaluate run=run data=log.csv")
    world = vaml.load_world("run")
    assert world.sample([[60.0, "A"]], [[50.0]])[0, 0] == pytest.approx(60, abs=10)
    assert world.step(torch.zeros(1, 2), torch.zeros(1, 1)).rewards.isnan().all()
    with pytest.raises(vaml.VamlError, match="without rewards"):
        vaml.ModelEnv(world)
    with pytest.raises(vaml.VamlError, match="holds no planner"):
        vaml.load_agent("run")


def test_a_reward_function_fills_the_rewards_in(vaml_command):
    vaml_command("train", write_log(reward="null"), "reward=toys:first_action", TINY, ONCE)
    world = vaml.load_agent("run", reward=first_action).world
    outcome = world.outcome(torch.zeros(1, 2), torch.tensor([[7.0]]), torch.zeros(1, 2))
    assert outcome.reward == 7 and outcome.final_reward > 1
    assert "reward_error" not in vaml_command(
        "evaluate run=run data=log.csv reward=toys:first_action"
    )


def test_an_agent_answers_only_logged_actions(vaml_command):
    vaml_command(f"train data={LOGS}/two_actions.csv", TINY, ONCE)
    observations = vaml.read_episodes(LOGS / "two_actions.csv").observations
    assert set(vaml.load_agent("run").act_many(list(observations))) <= {-1, 1}


def test_a_long_episode_is_not_all_held_out(vaml_command):
    vaml_command(f"train data={LOGS}/uneven_episodes.csv", QUICK, "loop.updates=100", ONCE)
    observations = vaml.read_episodes(LOGS / "uneven_episodes.csv").observations
    assert set(vaml.load_agent("run").act_many(list(observations))) == {1}


@pytest.mark.filterwarnings("ignore:.*(infinity|symmetric and normalized).*")
@pytest.mark.parametrize(
    ("states", "actions"),
    [
        (["temp", "grade"], ["power"]),
        (["setpoint"], ["setpoint"]),
        (["grade", "setpoint"], ["setpoint", "valve"]),
    ],
)
def test_logged_spaces_train_and_simulate(states, actions, vaml_command):
    vaml_command("train", write_log(states, actions), TINY, ONCE)
    assert json.loads(Path("run/metrics.json").read_text())["finished"]
    world = vaml.load_world("run")
    check_env(vaml.ModelEnv(world, branch=False))
    envs = vaml.ModelVectorEnv(world, 3)
    envs.reset(seed=0)
    assert envs.observation_space.contains(envs.step(envs.action_space.sample())[0])
    env = ModelVecEnv(world, 2)
    learner = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, device="cpu").learn(16)
    chosen = env.real_actions(learner.predict(env.reset())[0])
    assert all(world.actions.space.contains(action) for action in chosen)

"""From a table to a policy, its verdict, its answers, and its life online."""

import itertools
import json
from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium.spaces import Box, Discrete
from toys import TINY

import vaml
from vaml.data import Episodes, Replay
from vaml.envs import run_episodes
from vaml.models import Gaussian, World
from vaml.offline.cautious import Cautious
from vaml.offline.judges import Played
from vaml.offline.table import CautiousTable
from vaml.planners import FiniteMDP

TANK = "data=log.csv columns={state:[level_m,site],action:flow}"
SHORT = (
    "loop.rounds=1 loop.updates=520 loop.batch_size=32 model.width=32 heads.width=32 "
    "planner=cautious planner.width=16 planner.lookahead=3 planner.every=2 planner.gamma=0.9 "
    "trainer.progress=false"
)
ONCE = f"{TINY} loop.rounds=1"


class Tank(gymnasium.Env):
    observation_space, action_space = Box(-np.inf, np.inf, (1,)), Box(-5, 5, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level = self.np_random.normal(-2, 1, 1).astype(np.float32)
        return self.level, {}

    def step(self, action):
        reward, self.level = -float(self.level[0] ** 2), self.level + 0.5 * action
        return self.level, reward, False, False, {}


gymnasium.register("Tank-v0", Tank, max_episode_steps=15)


def test_a_log_gives_a_better_policy_its_verdict_and_a_start_online(tank, vaml_command):
    tank().to_csv("log.csv", index=False)
    assert "departs" in vaml_command("train out=run", TANK.replace(",site", ""), SHORT)
    agent = vaml.load_agent("run")
    assert run_episodes(lambda: gymnasium.make("Tank-v0"), agent, 20).returns().mean() > -35  # -63

    printed = vaml_command("returns run=run updates=100 out=judged")
    assert "logged flow" in printed and "Verdict" in printed
    found = json.loads(Path("judged/comparison.json").read_text())
    assert found["policy"]["mean"] > found["logged"]["mean_interval"][1]
    assert {"mean", "mean_interval", "cvar", "cvar_interval"} == found["policy"].keys()
    assert vaml.load_returns("judged").gamma == found["gamma"] == 0.9
    assert Path("judged/comparison.png").exists() and Path("judged/changes.csv").exists()

    vaml_command("train start=run env.id=Tank-v0 steps=20 out=online", TINY)
    played = vaml.read_episodes("online/data.npz")
    planned = np.array(agent.act_many(list(played.observations)))
    assert abs(played.actions - planned).mean() < 0.7  # Random actions would be 2.5 away.
    vaml_command("train out=online resume=true steps=25")


def test_it_stays_with_a_controller_that_never_varies(tank, vaml_command):
    tank(dither=0).to_csv("log.csv", index=False)
    printed = vaml_command("train out=run", TANK, SHORT, "loop.updates=300")
    assert "function of the state" in printed
    action = vaml.load_agent("run").act({"level_m": -3.0, "site": "north"})
    assert action == {"flow": pytest.approx(0.5, abs=0.05)}


def test_the_best_logged_choice_is_found_and_no_other_is_made(vaml_command):
    """Each part of the action is better at 1, but the two were never 1 together."""
    rng = np.random.default_rng(0)
    pairs = np.array([[0, 0], [0, 1], [1, 0]])[rng.choice(3, 800, p=[0.6, 0.2, 0.2])]
    log = pd.DataFrame(pairs, columns=["pump", "fan"]).assign(x=rng.normal(size=800))
    log = log.assign(reward=log.pump * (1 + log.x) + log.fan, terminated=True, episode=range(800))
    log.to_csv("log.csv", index=False)
    vaml_command("train out=run data=log.csv columns={state:x,action:[pump,fan]}", SHORT)
    chosen = vaml.load_agent("run").act(log)
    assert not (chosen.pump & chosen.fan).any()
    assert ((chosen.pump == 1) == (log.x > 0)).mean() > 0.85 and chosen.sum(axis=1).mean() > 0.9


@pytest.mark.parametrize("planner", ["cautious", "cautious_table"])
def test_a_mask_leads_to_the_next_best_logged_action(planner, vaml_command):
    """Of five actions, 3 and 1 were never logged, and lie nearest to the best and second best."""
    rng, ended = np.random.default_rng(0), np.ones(600, bool)
    states, actions = rng.integers(2, size=600), rng.choice([0, 2, 4], 600, p=[0.3, 0.3, 0.4])
    rewards = np.array([1.0, 0, 0, 0, 2])[actions]
    log = Episodes(states, actions, rewards, states, ended, ~ended, action_space=Discrete(5))
    log.save("log.npz")
    options = f"{SHORT} model=gaussian" if planner == "cautious" else f"{ONCE} planner={planner}"
    vaml_command("train data=log.npz out=run", options)
    agent = vaml.load_agent("run")
    masks = np.array(list(itertools.product([0, 1], repeat=5))[1:])
    # A mask that allows no logged action must still be obeyed.
    expected = [next(a for a in (4, 0, 2, 1, 3) if mask[a]) for mask in masks]
    chosen = np.array(agent.act_many([0] * len(masks), action_masks=list(masks)))
    has_logged = masks[:, ::2].any(1)
    assert (chosen == expected)[has_logged].all() and masks[range(len(masks)), chosen].all()


def test_a_masked_agent_makes_no_new_combination_and_exports_so(vaml_command):
    rng = np.random.default_rng(0)
    pairs = np.array([[0, 1], [1, 0]])[rng.choice(2, 200, p=[0.9, 0.1])]
    log = pd.DataFrame(pairs, columns=["pump", "fan"]).assign(x=rng.normal(size=200), reward=0.0)
    log = log.assign(terminated=True, episode=range(200), action_mask_0=1, action_mask_1=log.pump)
    log.assign(action_mask_2=1, action_mask_3=1).to_csv("log.csv", index=False)
    vaml_command("train out=run data=log.csv columns={state:x,action:[pump,fan]}", ONCE)
    agent, masks = vaml.load_agent("run"), [[0, 1, 1, 1], [1, 1, 0, 1]]
    chosen = agent.act_many([[0.0], [0.0]], action_masks=masks)
    assert np.array_equal(chosen, [[1, 0], [0, 1]])
    agent.export("policy.pt2")
    exported = torch.export.load("policy.pt2").module()
    assert exported(torch.zeros(2, 1), torch.tensor(masks).char()).tolist() == [[1, 0], [0, 1]]


def test_a_table_that_stored_only_its_choices_still_loads():
    planner = CautiousTable(vaml.Codec(Discrete(3)), vaml.Codec(Discrete(4)))
    state = planner.state_dict() | {"choices": torch.tensor([[2.0], [0], [3]])}
    del state["ranks"]
    planner.load_state_dict(state)
    assert planner.act(None, torch.arange(3.0)[:, None]).tolist() == [[2], [0], [3]]


@pytest.mark.parametrize(
    ("clone", "rung"),
    [(lambda noise: -300 * noise**8, 2), (lambda noise: 2.5 + 5 * noise.sign(), 0)],
    ids=["unstable", "best"],
)
def test_a_policy_is_chosen_by_its_gain_over_the_log(clone, rung, tank, tmp_path, monkeypatch):
    """Level 2 surely gains 2, and level 3 more but not surely. The clone's noise is its own."""
    tank(steps=2).to_csv(tmp_path / "log.csv", index=False)
    episodes = vaml.read_episodes(tmp_path / "log.csv", {"state": "level_m", "action": "flow"})
    states, actions = map(vaml.Codec, episodes.spaces())
    world, planner = World(Gaussian(states, actions, 8)), Cautious(states, actions)
    planner.replay, planner.collecting = Replay(states, actions), True
    for _ in range(2):
        planner.replay.add(data := episodes.transitions(states, actions))
    planner.prepare(world, world.calibrate(data))

    def play(log, policy, states, rows, horizon):
        noise = torch.linspace(-3, 3, len(rows))
        gains = torch.stack([clone(noise), 1 + 0 * noise, 2 + 0.1 * noise, 3 + 20 * noise])
        rewards = (log.take(rows).rewards + gains).flatten().expand(4, -1)
        yield Played(data._replace(rewards=rewards), torch.tensor(True))

    monkeypatch.setattr(planner.judges, "play", play)
    planner.finish(world)
    assert planner.rung == rung


@pytest.mark.parametrize(("slippery", "share"), [(False, 0.999), (True, 0.8)])
def test_a_table_comes_near_the_exact_optimum(slippery, share, vaml_command):
    rng, make = (
        np.random.default_rng(0),
        lambda: gymnasium.make("FrozenLake-v1", is_slippery=slippery),
    )
    run_episodes(make, lambda _: rng.integers(4), 3000).save("log.npz")
    vaml_command("train data=log.npz out=run planner.gamma=0.95", ONCE)
    mdp, policy = FiniteMDP.from_env(make()), vaml.load_agent("run").act_many(list(range(16)))
    assert mdp.evaluate(torch.tensor(policy), 0.95)[0] > share * mdp.value_iteration(0.95)[0].max()


def test_one_lucky_try_does_not_displace_the_usual_action(vaml_command):
    rewards = [*np.random.default_rng(0).normal(size=99), 1.5]
    log = {"state": "a", "action": ["usual"] * 99 + ["rare"], "reward": rewards, "terminated": 1}
    pd.DataFrame(log).assign(episode=range(100))[::-1].to_csv("log.csv", index=False)
    for caution, action in [(2, "usual"), (0, "rare")]:
        options = f"planner=cautious_table planner.caution={caution} planner.gamma=1 out={action}"
        vaml_command("train data=log.csv", options, ONCE)
        assert vaml.load_agent(action).act({"state": "a"}) == {"action": action}
    assert "state is a" in vaml_command("returns run=rare out=judged")


def test_an_agent_answers_a_table_in_its_own_terms(tank, vaml_command):
    log = tank(episodes=4).assign(note="x").set_index(np.arange(60) + 100)
    log["valve"] = np.where(log.flow > 0, "open", "shut")
    log.to_csv("log.csv", index=False)
    vaml_command("train out=run", TANK.replace("flow", "valve"), ONCE)
    agent = vaml.load_agent("run")
    answers = agent.act(log[log.columns[::-1]])
    assert answers.index.equals(log.index) and list(answers) == ["valve"]
    plain = agent.act_many(log[["level_m", "site"]].values.tolist())
    assert answers.valve.tolist() == [["open", "shut"][place] for place in plain]
    assert agent.act(log.iloc[3]).equals(answers.iloc[3].astype(str))
    assert agent.act(log.iloc[3].to_dict()) == answers.iloc[3].to_dict()
    assert agent.act(log[:0]).empty
    for row, problem in [
        ({"level_m": 1.0}, "no column 'site'"),
        ({"level_m": 1.0, "site": "west"}, "must be one of"),
        ({"level_m": np.nan, "site": "north"}, "no value"),
        ({"level_m": None, "site": "north"}, "no value"),
    ]:
        with pytest.raises(vaml.VamlError, match=problem):
            agent.act(row)
    agent.export("policy.pt2")


def test_a_function_is_judged_and_a_moved_log_is_asked_for(tank, vaml_command):
    tank(episodes=12, steps=5).to_csv("log.csv", index=False)
    Path("rules.py").write_text("def act(row):\n    return 2.0 * (row['site'] == 'north')\n")
    assert "site is north" in vaml_command("returns policy=rules:act updates=5 out=a", TANK)
    vaml_command("train out=run planner=fvi", TANK, ONCE)
    Path("log.csv").rename("moved.csv")
    with pytest.raises(SystemExit, match="Give data=FILE"):
        vaml_command("returns run=run out=b")
    assert "Verdict" in vaml_command("returns run=run data=moved.csv updates=5 out=b")
    for options, problem in [
        ("data=moved.csv", "Name it with env.id"),
        ("data=moved.csv env.id=Tank-v0 loss=mle", "keeps the run's own"),
    ]:
        with pytest.raises(SystemExit, match=problem):
            vaml_command("train start=run out=c", options)

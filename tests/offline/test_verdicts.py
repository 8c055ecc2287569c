"""Comparisons from a log, against exact answers and simulators."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Discrete

import vaml
from vaml.data import Episodes, Replay
from vaml.envs import run_episodes
from vaml.models import Gaussian, World
from vaml.offline.clone import Clone
from vaml.offline.counterfactual import luck_of, move
from vaml.offline.log import Log
from vaml.offline.verdicts import Evidence, weighted_cvar
from vaml.optimiser import adam
from vaml.planners import FiniteMDP

COLUMNS = {"state": ["level_m", "site"], "action": "flow"}


def read(frame, folder):
    frame.to_csv(folder / "log.csv", index=False)
    return vaml.read_episodes(folder / "log.csv", COLUMNS)


def log_of(episodes):
    states, actions = map(vaml.Codec, episodes.spaces())
    world, replay = World(Gaussian(states, actions, 8, members=2)), Replay(states, actions)
    replay.add(data := episodes.transitions(states, actions))
    return world, Log(replay, world.encoder, actions, world.calibrate(data))


def bets(rng, count=1500):
    """One-step episodes. Action 0 pays 1, and action 1 pays 3 but one time in ten -12."""
    states, actions = rng.normal(size=(count, 2)), (rng.random(count) < 0.4).astype(int)
    rewards = np.where(actions, np.where(rng.random(count) < 0.1, -12.0, 3.0), 1.0)
    ended = np.ones(count, bool)
    return Episodes(states, actions, rewards, states, ended, ~ended)


def holds(interval, value):
    return interval[0] <= value <= interval[1]


def test_weighted_cvar_is_that_of_repeated_values():
    rng = np.random.default_rng(0)
    values, counts = rng.normal(size=30), rng.multinomial(200, np.ones(30) / 30, 5)
    expected = [np.sort(np.repeat(values, own))[:20].mean() for own in counts]
    assert weighted_cvar(values, counts, 0.1) == pytest.approx(expected)


def test_intervals_hold_the_mean_and_the_cvar_of_a_skewed_return():
    rng, hits = np.random.default_rng(0), []
    for seed in range(60):
        returns = np.tile(-rng.exponential(size=60), (2, 1, 1))
        found = Evidence(returns, returns, 0.0, 0.0, True).figures(0.1, seed)["logged"]
        hits.append([holds(found.mean_interval, -1), holds(found.cvar_interval, np.log(0.1) - 1)])
    assert (np.mean(hits, 0) >= 0.85).all()


def test_the_logged_actions_give_back_the_logged_steps_in_any_model(tank, tmp_path):
    world, log = log_of(read(tank(), tmp_path))
    torch.nn.init.normal_(world.model.network.last)
    steps = log.sample
    luck = luck_of(world, log, steps, torch.ones(steps.rows, dtype=torch.bool))
    given = (part.expand(2, -1, -1) for part in steps[:2])
    assert (move(world, log, *given, luck)[0] - steps.next_states).abs().max() < 1e-4


def test_only_what_chance_moves_gets_a_linear_model():
    rng, states = np.random.default_rng(0), np.zeros((4001, 4))
    actions = rng.normal(size=(4000, 1))
    for now, then, (action,) in zip(states, states[1:], actions, strict=False):
        then[:2] = 0.9 * now[0] + action, 0.9 * now[1] + rng.normal()
        then[2] = 1 - now[2] if rng.random() < 0.02 else now[2]
        then[3] = 1 - now[3] if action > 2 else now[3]
    never = np.zeros(4000, bool)
    trends = log_of(Episodes(states[:-1], actions, 0.0 * never, states[1:], never, never))[1].trends
    assert trends.covers.tolist() == [False, True, True, False]
    expected = trends(torch.ones(1, 4), torch.zeros(1, 1), 1)[0, 0]
    assert expected[1] == pytest.approx(-0.1, abs=0.05) and expected[2] == 0


def test_a_function_is_judged_as_its_simulation_scores_it(tank, tmp_path):
    episodes = read(tank(), tmp_path)
    rng = np.random.default_rng(1)
    level, truth = rng.normal(-2, 1, 20_000), 0.0
    for step in range(14):
        truth -= 0.9**step * level**2
        level += -0.25 * (level + 1.4) + 0.05 * rng.normal(size=len(level))
    found = vaml.compare(episodes, lambda row: -0.5 * (row["level_m"] + 1.4), 0.9, updates=300)
    assert (found.verdict, found.horizon, found.starts) == ("better", 14, 40)
    assert holds(found.policy.mean_interval, truth.mean())
    assert holds(found.policy.cvar_interval, np.sort(truth)[:2000].mean())
    real = (episodes.rewards.reshape(40, 15)[:, :14] @ 0.9 ** np.arange(14)).mean()
    assert found.logged.mean == pytest.approx(real, rel=1e-5)
    assert found.distributions.mean.tolist() == pytest.approx([real, found.policy.mean], rel=1e-5)
    shift = found.changes["policy flow"] - found.changes["logged flow"]
    assert shift @ found.changes["share"] == pytest.approx(0.3, abs=0.05)


def test_a_policy_that_leaves_the_data_is_unclear(tank, tmp_path):
    found = vaml.compare(read(tank(), tmp_path), lambda row: {"flow": 5.0}, 0.9, updates=50)
    assert found.verdict == "unclear" and "leaves the data" in found.reason
    assert np.ptp(found.policy.mean_interval) > 10 * np.ptp(found.logged.mean_interval)


def test_actions_that_never_vary_allow_no_verdict(tank, tmp_path):
    episodes = read(tank(dither=0), tmp_path)
    found = vaml.compare(episodes, lambda row: -0.5 * (row[0] + 1.9), 0.9, updates=300)
    assert found.verdict == "unclear" and "function of the state" in found.reason


@pytest.mark.parametrize(("episodes", "steps"), [(1, 3), (3, 10)])
def test_a_small_log_is_unclear(episodes, steps, tank, tmp_path):
    found = vaml.compare(read(tank(0.3, episodes, steps), tmp_path), lambda _: 0.0, updates=5)
    assert found.verdict == "unclear" and "too small" in found.reason
    assert np.isfinite([*found.logged.cvar_interval, *found.policy.mean_interval]).all()


def test_one_long_episode_is_judged_in_stretches(tank, tmp_path):
    found = vaml.compare(read(tank(0.3, 1, 401), tmp_path), lambda _: 0.0, 0.8, updates=100)
    assert found.starts == 40 and holds(found.logged.mean_interval, -4.1 / 0.2)


def test_a_riskier_action_brings_its_own_tail():
    found = vaml.compare(bets(np.random.default_rng(0)), lambda _: 1, cvar=0.05, updates=400)
    assert found.policy.cvar == pytest.approx(-12, abs=2) and holds(found.policy.mean_interval, 1.5)
    assert found.gain.cvar < 0


def test_an_action_that_was_never_logged_is_unclear():
    found = vaml.compare(bets(np.random.default_rng(0), 200), lambda _: 7, updates=5)
    assert found.verdict == "unclear" and found.outside == 1


def test_a_table_is_judged_as_the_exact_solve_scores_it():
    rng, make = np.random.default_rng(0), lambda: gymnasium.make("FrozenLake-v1")
    mdp = FiniteMDP.from_env(make())
    best = mdp.value_iteration(0.9).argmax(-1)
    log = run_episodes(make, lambda x: rng.integers(4) if rng.random() < 0.6 else int(best[x]), 900)
    found = vaml.compare(log, lambda state: int(best[state]), 0.9)
    assert found.verdict == "better"
    assert holds(found.policy.mean_interval, mdp.evaluate(best, 0.9)[0])
    assert vaml.compare(log, lambda _: 3, 0.9).verdict == "worse"


@pytest.mark.parametrize(
    ("space", "answer"), [(Box(-9, 9, (2,)), 1.0), (Discrete(2), "left"), (Discrete(2), None)]
)
def test_an_answer_that_is_no_action_is_refused(space, answer):
    states, ended = np.random.default_rng(0).normal(size=(20, 2)), np.ones(20, bool)
    actions = states if space.shape else np.arange(20) % 2
    log = Episodes(states, actions, states[:, 0], states, ended, ~ended, action_space=space)
    with pytest.raises(vaml.VamlError, match="not actions"):
        vaml.compare(log, lambda _: answer, updates=1)


def test_the_dither_of_a_small_log_is_not_memorised():
    rng, ended = np.random.default_rng(0), np.ones(400, bool)
    states = rng.normal(size=(400, 4))
    actions = states[:, :1] + 0.5 * rng.normal(size=(400, 1))
    world, log = log_of(Episodes(states, actions, states[:, 0], states, ended, ~ended))
    clone = Clone(world.states, world.actions)
    clone.calibrate(log.sample)
    optimizer = adam(clone, 4e-3)
    for rows in torch.randint(400, [1500, 128]):
        if (loss := clone.loss(log, rows, log.take(rows))).requires_grad:
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    clone.measure(log)
    assert clone.varies and clone.dither == pytest.approx(0.5, abs=0.1)

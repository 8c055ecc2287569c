import lightning
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import box, transitions

import vaml
from vaml.data import Episodes, Replay
from vaml.envs import make_env
from vaml.losses import Term, anchored
from vaml.models import Gaussian
from vaml.planners import FittedValueIteration
from vaml.training import Loop
from vaml.training.journal import Journal
from vaml.training.selection import BestAgent


def loop_on(env="Reach-v0", **options):
    with make_env(env) as made:
        codecs = vaml.Codec(made.observation_space), vaml.Codec(made.action_space)
    planner = FittedValueIteration(*codecs, width=8, random_steps=0)
    agent = vaml.Agent(vaml.World(Gaussian(*codecs, width=8)), planner)
    return Loop(agent, Term(anchored), lambda: make_env(env), batch_size=8, **options)


def fit(loop, device="cpu"):
    lightning.Trainer(accelerator=device, devices=1, barebones=True, max_epochs=-1).fit(loop)
    return loop


@pytest.mark.parametrize("seed", range(5))
def test_a_replay_gives_back_what_it_was_given_in_any_pieces(seed):
    torch.manual_seed(seed)
    next_states, ends = torch.randint(256, (100, 3)).float(), torch.rand(100) < 0.2
    ends[-1] = True
    states = next_states.roll(1, 0).where(~ends.roll(1)[:, None], 7.0)
    data = transitions(states, torch.randn(100, 1), next_states, torch.randn(100), ends)
    replay = Replay(vaml.Codec(spaces.Box(0, 255, (3,), np.uint8)), box(1))
    for rows in torch.arange(100).tensor_split((1 + torch.randperm(99)[:9]).sort().values):
        replay.add(data.take(rows))
    torch.testing.assert_close(replay.summary(), data)
    assert replay._frames[0].rows.nbytes == 3 * (100 + ends.sum())


def test_a_share_of_a_batch_is_recent():
    replay, steps = Replay(box(1), box(1)), torch.arange(1000.0)[:, None]
    replay.add(transitions(steps, steps, steps + 1))
    newest = (replay.sample(20_000, recent=0.3).states >= 750).float().mean()
    assert newest.item() == pytest.approx(0.3 + 0.7 / 4, abs=0.01)


def test_a_journal_writes_each_step_a_few_times_and_loses_none(tmp_path, monkeypatch):
    written, save = [], Episodes.save
    monkeypatch.setattr(Episodes, "save", lambda e, path: (written.append(len(e)), save(e, path)))
    journal = Journal(tmp_path)
    for step in np.arange(50.0).reshape(50, 1):
        journal.append(Episodes(step, step, step, step + 1, [False], [True]))
        journal.merge()
    assert sum(written) <= 3 * 50
    assert Episodes.concatenate(list(Journal(tmp_path).read())).rewards.tolist() == list(range(50))
    min(tmp_path.glob("data-*")).unlink()
    with pytest.raises(vaml.VamlError, match="lacks the steps from 32"):
        list(Journal(tmp_path).read())


def after_trials(trials):
    """The trial whose weights are saved, or None for the newest weights."""
    best, agent = BestAgent(), torch.nn.Linear(1, 1)
    for number, returns in enumerate(trials):
        agent.bias.data.fill_(number)
        best.record(agent, returns, 1000)
    return best.stand_in and best.stand_in["bias"].item()


def test_after_a_collapse_only_weights_that_did_well_in_a_trial_are_saved():
    climb = [[2000, 2050], [2400, 2450], [3100, 3120], [3090, 3110]]
    assert after_trials(climb) is None
    assert after_trials([*climb, [1200, 1100]]) == 3
    assert after_trials([*climb, [1200, 1100], [3100, 3110]]) == 5
    assert after_trials([*climb, [1200, 1100], [3300, 1000]]) == 3


def test_bad_luck_brings_back_no_old_agent():
    assert after_trials([[0, 900], [900, 0], [900, 900], [0, 900], [900, 0]]) is None


def test_a_collapsed_run_ends_with_its_best_agent():
    loop = loop_on(steps=10, updates=2)
    loop.best.best_weights = {name: 0 * x for name, x in loop.agent.planner.state_dict().items()}
    loop.best.has_collapsed = True
    assert not fit(loop).agent.planner.policy.average.first.any()


def test_a_trial_plays_the_saved_policy_itself(monkeypatch):
    monkeypatch.setattr("vaml.training.selection._FIRST_STEP", 200)
    monkeypatch.setattr("vaml.training.selection._STEPS", 1)
    loop = fit(loop_on("Pendulum-v1", steps=820, updates=10, ratio=0.05))
    assert loop.best.trial_steps == 400
    loop.agent.planner.load_state_dict(loop.best.best_weights)
    steps = loop.replay.take(torch.arange(400, 800))
    torch.testing.assert_close(loop.agent.planner.act(None, steps.states), steps.actions)
    assert loop.best.best == pytest.approx(steps.rewards.sum().item() / 2, rel=1e-4)


def test_updates_follow_the_ratio_and_come_between_steps():
    loop = loop_on("Pendulum-v1", steps=400, updates=10, ratio=0.25)
    seen = []
    loop.update.optimizers[0].register_step_post_hook(lambda *_: seen.append(loop.env_steps))
    fit(loop)
    steps, updates = np.unique(seen, return_counts=True)
    assert (steps.tolist(), updates.tolist()) == ([200, 250, 300, 350, 400], [50, 10, 10, 10, 20])


def test_a_random_start_gets_only_the_least_updates():
    loop = loop_on("Pendulum-v1", steps=600, updates=10, ratio=0.25)
    loop.agent.planner.random_steps, seen = 410, []
    loop.update.optimizers[0].register_step_post_hook(lambda *_: seen.append(loop.env_steps))
    fit(loop)
    assert np.histogram(seen, [0, 201, 401, 601])[0].tolist() == [50, 10, 50]


@pytest.mark.parametrize(
    ("env", "random_steps", "held"),
    [("Pendulum-v1", 100, True), ("Reach-v0", 100, False), ("Reach-v0", 0, True)],
)
def test_many_joints_start_with_independent_actions(env, random_steps, held):
    loop = loop_on(env, steps=60, updates=1)
    loop.agent.planner.random_steps = random_steps
    actions = fit(loop).replay.summary().actions
    assert (actions[1:] == actions[:-1]).all(-1).any() == held


def test_trials_are_rarer_where_no_episode_can_end_early():
    best = BestAgent()
    best.trial_steps = 1000
    assert [best.is_due(9000, can_fail) for can_fail in (True, False)] == [True, False]


def test_the_planners_loss_never_trains_the_model():
    loop = loop_on(steps=10, updates=5)
    fit(loop)
    loop.objective.terms["anchored"].weight, slopes = 0.0, []

    def backward(total):
        total.backward()
        networks = loop.agent.world.model.network, loop.agent.planner.policy.online
        slopes.extend(bool(network.last.grad.any()) for network in networks)

    loop.update(loop.replay.sample(8), backward)
    assert slopes == [False, True]


def test_it_trains_where_compiling_fails(monkeypatch):
    def broken(*_):
        raise RuntimeError("No working C++ compiler found")

    monkeypatch.setattr(torch, "compile", lambda *_, **__: broken)
    with pytest.warns(UserWarning, match="without torch.compile: No working"):
        loop = fit(loop_on(steps=10, updates=3, compile=True))
    assert not loop.agent.world.model.network.untrained


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("env", ["Reach-v0", "CartPole-v1"])
def test_compiled_updates_match_plain_ones(env, device):
    losses = []
    for compile in (False, True):
        torch.manual_seed(0)
        loop = loop_on(env, steps=60, round_steps=20, updates=3, compile=compile)
        losses.append(fit(loop, device).losses)
    torch.testing.assert_close(*losses, atol=0.02, rtol=0.02)

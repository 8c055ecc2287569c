import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import OBSERVATIONS, Known, box, chain, known_world, transitions

from vaml import Codec, VamlError
from vaml.data.arrays import leaves, map_arrays
from vaml.dyna import ModelReplay, fitting, replay
from vaml.dyna.rollouts import perturbed, roll_out
from vaml.losses import Term, likelihood, value_aware
from vaml.planners import ModelSAC


@pytest.fixture
def brief_first_fit(monkeypatch):
    monkeypatch.setattr(fitting, "_FIRST_UPDATES", 1)


def drift(rows=400):
    """x' = x + a far from zero, r = 2a, and the episode ends beyond 101."""
    states, actions = 100 + torch.randn(rows, 1), 2 * torch.rand(rows, 1) - 1
    return states, actions, 2 * actions, states + actions, (states > 101).float()


def test_batches_follow_the_task_and_leave_the_agent_alone():
    critic, data = torch.nn.Bilinear(1, 1, 1), drift()
    kept = [column.clone() for column in data]
    model = ModelReplay(1, 1, policy=lambda x: (100 - x).tanh(), q=critic, real_share=0)
    assert model.fit(*data).keys() == {"heads", "vaml"}
    states, actions, rewards, next_states, terminated = batch = model.sample(500)
    assert [(x.shape, x.dtype) for x in batch] == [((500, 1), torch.float32)] * 5
    going_on = terminated == 0
    assert (next_states - states - actions)[going_on].abs().mean() < 0.05
    assert (rewards - 2 * actions).abs().mean() < 0.1
    assert (going_on == (states <= 101)).float().mean() > 0.95
    assert actions.abs().max() <= 1 and (actions - (100 - states).tanh()).std() > 0.2
    assert critic.weight.grad is None and all(map(torch.equal, data, kept, strict=True))


def test_the_critic_decides_what_the_model_learns():
    states, actions = torch.randn(400, 2), torch.randn(400, 1)
    model = ModelReplay(2, 1, value=lambda x: x[:, 1], loss=Term(value_aware))
    model.fit(states, actions, torch.zeros(400), states + actions, torch.zeros(400))
    errors = np.abs(model.world.predict(states, actions) - (states + actions).numpy()).mean(0)
    assert errors[1] < 0.1 and errors[0] > 0.5


def test_a_value_gets_the_real_actions_or_exactly_its_policys(brief_first_fit):
    data = drift()
    alone = ModelReplay(1, 1, value=lambda x: x)
    guided = ModelReplay(1, 1, value=lambda x: x, policy=lambda x: 0 * x + 0.5, real_share=0.25)
    alone.fit(*data, updates=1), guided.fit(*data, updates=1)
    pairs = {*zip(data[0].flatten().tolist(), data[1].flatten().tolist(), strict=True)}
    assert {*map(tuple, torch.cat(alone.sample(50)[:2], 1).tolist())} <= pairs
    assert (guided.sample(100).actions == 0.5).sum() == 75


def test_discrete_parts_are_learned_whatever_the_critic_reads():
    space = spaces.Dict(cell=spaces.Discrete(3, start=5), speed=spaces.Box(-9, 9, (1,)))
    cells, actions, speed = np.arange(300) % 3, np.arange(300) % 2, np.ones((300, 1))
    now, then = ({"cell": 5 + x % 3, "speed": speed} for x in (cells, cells + actions))
    model = ModelReplay(space, spaces.Discrete(2), value=lambda x: x["speed"], real_share=0)
    model.fit(now, actions, np.zeros(300), then, np.zeros(300, bool))
    now, actions, _, then, terminated = model.sample(200)
    assert ((now["cell"] - 5 + actions) % 3 + 5 == then["cell"]).float().mean() > 0.97
    assert (actions.dtype, terminated.dtype) == (torch.long, torch.bool)


@pytest.mark.parametrize("name", OBSERVATIONS)
def test_every_space_comes_back_in_its_own_shapes(name, brief_first_fit):
    codec = Codec(OBSERVATIONS[name])
    codec.space.seed(0)
    states = codec.stack([codec.space.sample() for _ in range(20)])
    assert torch.equal(codec.flatten(states), codec.encode(states))
    again = codec.unflatten(codec.flatten(states))
    assert all(leaves(map_arrays(np.allclose, states, map_arrays(np.asarray, again))))

    def value(batch):
        return sum(part.float().reshape(len(part), -1).sum(1) for part in leaves(batch))

    model = ModelReplay(codec.space, 1, value=value, rollouts=8)
    model.fit(states, np.zeros(20), np.ones(20), states, np.zeros(20), updates=2)
    batch = model.sample(20)
    assert all(leaves(map_arrays(lambda x, y: x.shape == y.shape, states, batch.next_states)))


def test_a_large_replay_is_sampled_but_keeps_its_starts(monkeypatch):
    monkeypatch.setattr(replay, "_POOL", 64)
    states = (torch.arange(1000.0) % 50)[:, None]
    model = ModelReplay(1, 1, value=lambda x: x)
    model.fit(states, states, states, states + 1, 0 * states, states == 49, updates=0)
    assert model.real.rows == 64 and not model.world.origins.starts.any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one critic"),
        ({"value": abs, "q": max}, "one critic"),
        ({"q": max}, "need policy"),
        ({"value": abs, "length": 2}, "need policy"),
        ({"value": abs, "policy": abs, "n_steps": 2}, "gamma="),
        ({"value": abs, "real_share": 2}, "real_share"),
        ({"value": abs, "world": chain(actions=box(2))}, "world works on"),
        ({"value": abs, "loss": Term(likelihood, length=2)}, "Past versions"),
    ],
)
def test_bad_options_are_refused(options, message):
    with pytest.raises(VamlError, match=message):
        ModelReplay(1, 1, **options)


def test_bad_data_and_critics_are_refused():
    model, (states, *rest) = ModelReplay(1, 1, value=abs), drift()
    with pytest.raises(VamlError, match="fit first"):
        model.sample(1)
    wrong = {"number of rows": states[1:], "shape": states.repeat(1, 2), "Row 0": states / 0}
    for message, column in wrong.items():
        with pytest.raises(VamlError, match=message):
            model.fit(column, *rest)
    with pytest.raises(VamlError, match="a critic must return"):
        ModelReplay(1, 1, value=torch.sum).fit(states, *rest)
    with pytest.raises(VamlError, match="No gradient"):
        ModelReplay(1, 1, value=torch.detach).fit(states, *rest)


def test_rollouts_stop_at_termination():
    steps = roll_out(chain(3), torch.zeros_like, torch.zeros(1, 1), 10)
    assert steps.rewards.tolist() == [2, 3, 50]


def test_n_step_returns_fit_the_usual_target():
    """The chain pays 2, 3, 50, 50, and ends with its fourth step."""
    options = {"length": 1, "real_share": 0, "n_steps": 3, "gamma": 0.5, "world": chain(4)}
    model, states = ModelReplay(1, 1, policy=torch.zeros_like, value=abs, **options), torch.eye(3)
    model.real = transitions(states[:, :1], 0 * states[:, :1], states[:, :1])
    batch = model.sample(50)
    targets = batch.rewards + 0.5 * (1 - batch.terminated) * 1000 * batch.next_states[:, 0]
    expected = {0: 2 + 3 / 2 + 50 / 4 + 3000 / 8, 1: 3 + 50 / 2 + 50 / 4}
    wanted = [expected[x] for x in batch.states[:, 0].tolist()]
    assert targets.tolist() == pytest.approx(wanted, abs=0.01)


def test_exploration_has_the_stated_size():
    codec = Codec(spaces.Tuple([spaces.Box(-20, 20, (1,)), spaces.Discrete(4)]))
    moved, replaced = perturbed(torch.zeros(20_000, 2), codec, codec.bounds(), 0.2).unbind(1)
    assert moved.std() == pytest.approx(4, rel=0.03)
    assert replaced.long().bincount() / 20_000 == pytest.approx([0.85, 0.05, 0.05, 0.05], abs=0.01)


def test_sac_rollouts_follow_the_trusted_horizon_and_outlive_a_refit():
    model, zeros = Known(box(1), box(1, 3.0), lambda x, a: x + 1), torch.zeros(4, 1)
    world, sizes = known_world(model, lambda x, a: a[:, 0]), []
    planner = ModelSAC(
        world.states, world.actions, rollouts=10, length=4, refresh=1, keep=2, batch_size=8
    )
    for horizon in (1, 3, 9):
        world.horizon.fill_(horizon)
        planner.prepare(world, transitions(zeros, zeros, zeros + 1))
        planner.update(world, None)
        sizes.append(planner.dyna.replay.simulated.rows)
    assert sizes == [10, 10 + 30, 30 + 40]


def test_it_imports_no_framework():
    frameworks = "{'lightning', 'hydra', 'stable_baselines3'}"
    code = f"import sys, vaml; vaml.ModelReplay; print({frameworks} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_the_example_is_an_agent_with_and_without_six_lines(brief_first_fit):
    lines = (Path(__file__).parents[1] / "examples/td3.py").read_text("utf-8").splitlines()
    plain = [line for line in lines if not line.endswith("# Model")]
    assert len(lines) - len(plain) == 6
    for source, updates in [(plain, 3), (lines, 33)]:
        exec("\n".join(source), namespace := {"__name__": "td3"})
        assert namespace["train"](steps=103).updates == updates

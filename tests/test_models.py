import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from toys import ACTIONS, OBSERVATIONS, Known, box, discrete, fit, known_world, transitions

import vaml
from vaml import Codec, VamlError, World
from vaml.diagnostics import diagnose, measure_horizon
from vaml.features import RBF
from vaml.losses import likelihood
from vaml.models import Gaussian, MLPEncoder, exponential

MODELS = {
    "gaussian": Gaussian,
    "bfloat16": lambda *codecs, **options: Gaussian(*codecs, bfloat16=True, **options),
    "exponential": exponential,
    "linear": lambda states, *rest, **options: exponential(
        states, *rest, RBF(states, 8), **options
    ),
}


def random_rows(codec, count):
    codec.space.seed(count)
    return codec.encode(codec.stack([codec.space.sample() for _ in range(count)]))


@pytest.mark.parametrize("action", ["box", "multidiscrete"])
@pytest.mark.parametrize("observation", OBSERVATIONS)
@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_the_contract(name, observation, action, tmp_path):
    states, actions = Codec(OBSERVATIONS[observation]), Codec(ACTIONS[action])
    data = transitions(
        random_rows(states, 30), random_rows(actions, 30), random_rows(states, 30).roll(1, 0)
    )
    world = World(MODELS[name](states, actions, members=3))
    world.calibrate(data)
    before = likelihood(world.model, data).mean()
    fit(world.model.parameters(), lambda: likelihood(world.model, data), 10, 0.003)
    assert likelihood(world.model, data).mean() < before

    distribution = world.model(data.states, data.actions)
    assert (distribution.batch_shape, distribution.event_shape) == ((3, 30), (states.size,))
    assert distribution.log_prob(distribution.sample((2,))).isfinite().all()
    alone = world.model(data.states, data.actions, member=1)
    torch.testing.assert_close(alone.mean, distribution.mean[1], atol=0.02, rtol=0.02)

    world.save(tmp_path)
    loaded, arguments = (
        vaml.load_world(tmp_path),
        (states.decode(data.states), actions.decode(data.actions)),
    )
    for method in (World.predict, lambda *given: World.sample(*given, seed=1)):
        assert torch.equal(*(states.encode(method(w, *arguments)) for w in (world, loaded)))
        assert states.space.contains(states.element(method(world, *arguments), 0))
    assert loaded.uncertainty(*arguments).shape == (30,)


@pytest.mark.parametrize("options", [{"cells": 2}, {"rank": 2}, {}], ids=str)
def test_finite_statistics_reach_their_maximum_likelihood(options):
    zeros, next_states = torch.zeros(8, 1), torch.tensor([0.0, 0, 0, 0, 1, 1, 2, 3])[:, None]
    model = exponential(discrete(4), discrete(1), **options)
    fit(model.parameters(), lambda: likelihood(model, transitions(zeros, zeros, next_states)))
    expected = [3, 3, 1, 1] if "cells" in options else [4, 2, 1, 1]
    assert (8 * model(zeros, zeros).probs[0, 0]).tolist() == pytest.approx(expected, abs=0.05)


def test_a_density_over_a_basis_beats_the_gaussian_on_two_modes():
    def two_modes(count):
        states = torch.rand(count, 1) * 2 - 1
        jumps = torch.randint(2, (count, 1)) * 2 - 1 + 0.1 * torch.randn(count, 1)
        return transitions(states, 0 * states, states + jumps)

    def value(states):
        return (3 * states[..., 0]).cos()

    data, held_out, scores = two_modes(4000), two_modes(1000), []
    for make in (Gaussian, exponential):
        world = World(make(box(1), box(1), width=16))
        world.calibrate(data)
        fit(
            world.model.parameters(),
            lambda w=world: likelihood(w.model, data.sample(256)),
            300,
            0.03,
        )
        scores.append(diagnose(world, held_out, value).scalars)
    assert scores[1]["log_likelihood"] > scores[0]["log_likelihood"] + 1
    assert scores[1]["value_error"] < scores[0]["value_error"] / 2


def test_a_constant_column_gives_ordinary_numbers():
    states = torch.cat([torch.full((50, 1), 7.0), torch.randn(50, 1)], 1)
    data = transitions(states, torch.randn(50, 1), states * torch.tensor([1, 0.5]))
    world = World(Gaussian(box(2), box(1)))
    world.calibrate(data)
    fit(world.model.parameters(), lambda: likelihood(world.model, data), 50)
    assert world.predict([[7.1, 1.0]], [[0.0]])[0] == pytest.approx([7.1, 0.5], abs=0.3)


def test_calibrating_a_trained_world_changes_no_prediction():
    states, actions = torch.randn(200, 2), torch.randn(200, 1)
    data = transitions(states, actions, states + actions.sin(), states[:, 0])
    world = World(Gaussian(box(2), box(1), members=2))
    world.calibrate(data)
    fit(world.parameters(), lambda: likelihood(world.model, data) + world.head_loss(data), 20)
    distribution, outcome = world.model(states, actions), world.heads(states, actions)
    world.calibrate(
        transitions(3 * states + 4, actions, 3 * data.next_states + 9, 5 * data.rewards)
    )
    assert world.model.unit.min() > 1.5
    torch.testing.assert_close(
        world.model(states, actions).mean, distribution.mean, atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        world.model(states, actions).stddev, distribution.stddev, atol=0, rtol=0.1
    )
    torch.testing.assert_close(world.heads(states, actions), outcome, atol=1e-4, rtol=0)


@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_a_latent_world_answers_in_observations_and_its_decoder_trains_nothing_else(
    observation, tmp_path
):
    observations, actions = Codec(OBSERVATIONS[observation]), box(1)
    rows = random_rows(observations, 30)
    data, encoder = transitions(rows, torch.zeros(30, 1), rows), MLPEncoder(observations, 16)
    world = World(Gaussian(encoder.states, actions), encoder=encoder)
    world.calibrate(data)
    fit(world.parameters(), lambda: encoder.for_learning(data)[1], 300, 0.03)
    assert encoder.network.online.first.grad is None
    world.save(tmp_path)
    loaded, arguments = vaml.load_world(tmp_path), (observations.decode(rows), np.zeros((30, 1)))
    errors = observations.encode(loaded.predict(*arguments)) - rows
    assert (errors.abs().mean(0) < 0.1 * rows.std(0)).all()
    assert len(diagnose(loaded, data).fit) == observations.size
    assert loaded.uncertainty(*arguments).shape == (30,)
    env = vaml.ModelEnv(loaded, branch=False)
    assert observations.space.contains(env.reset(seed=0)[0])
    assert observations.space.contains(env.step([0.0])[0])


def test_scales_are_saved(tmp_path):
    states = 1000 + torch.randn(50, 1)
    world = World(Gaussian(box(1), box(1)))
    world.calibrate(transitions(states, states, states + 5))
    world.save(tmp_path)
    assert vaml.load_world(tmp_path).predict([[1000.0]], [[0.0]]).item() == pytest.approx(1005)


def test_a_goal_is_paid_only_when_the_step_terminates():
    zeros, ended = torch.zeros(1000, 1), torch.arange(1000) < 300
    data = transitions(zeros, zeros, zeros, 10.0 * ended - 1, ended)
    world = World(Gaussian(box(1), box(1)))
    world.calibrate(data)
    fit(world.heads.parameters(), lambda: world.head_loss(data), 100, 0.03)
    _, rewards, terminated = world.step(zeros, zeros)
    assert torch.equal(rewards, 10.0 * terminated - 1)
    assert terminated.float().mean().item() == pytest.approx(0.3, abs=0.05)
    backup = world.backup(lambda x: 5 + 0 * x, zeros, zeros, 0.9, torch.zeros(2, 1, 1))
    assert backup[0].item() == pytest.approx(2 + 0.9 * 0.7 * 5, abs=0.05)


def test_a_known_reward_may_read_the_next_state_and_is_given_again(tmp_path):
    def reward(states, actions, next_states):
        return next_states[:, 0]

    states = torch.randn(20, 1)
    world = World(Gaussian(box(1), box(1)), reward)
    world.calibrate(transitions(states, states, states + 1))
    world.save(tmp_path)
    with pytest.raises(VamlError, match="reward=my_reward"):
        vaml.load_world(tmp_path)
    step = vaml.load_world(tmp_path, reward=reward).step(states, states)
    assert torch.equal(step.rewards, step.next_states[:, 0])


def test_uncertainty_joins_noise_and_members():
    world = World(Known(box(1), box(1), lambda x, a: x, scale=0.3, offsets=(-0.4, 0.4)))
    zeros = np.zeros((5000, 1))
    assert world.uncertainty(zeros[:2], zeros[:2]) == pytest.approx([0.5, 0.5], rel=0.02)
    assert world.uncertainty(zeros[:1], zeros[:1], lambda x: 2 * x) == pytest.approx([1], rel=0.02)
    assert world.sample(zeros, zeros, seed=0).std() == pytest.approx(0.5, rel=0.05)


def test_diagnostics_of_a_known_model():
    states = torch.randn(1000, 2)
    data = transitions(states, states, 3 * states + torch.randn(1000, 2))
    model = Known(box(2), box(2), lambda x, a: 3 * x, scale=1.0)
    diagnosis = diagnose(known_world(model, lambda x, a: 0 * x[:, 0] + 2), data, lambda x: x[:, 0])
    expected = {
        "reward_error": 2,
        "log_likelihood": -2.838,
        "coverage": 0.8,
        "value_coverage": 0.8,
        "value_error": 1,
    }
    assert diagnosis.scalars == pytest.approx(expected, abs=0.08)
    assert diagnosis.fit == pytest.approx([0.8, 0.8], abs=0.03)


def test_the_horizon_ends_where_drift_spoils_the_reward():
    states = torch.arange(100.0)[:, None]
    data = transitions(states, 0 * states, states + 1, states[:, 0])
    world = known_world(Known(box(1), box(1), lambda x, a: x + 2), lambda x, a: x[:, 0])
    # Step k is off by k - 1, and a quarter of the rewards' spread is 7.2.
    assert measure_horizon(world, data) == 8


def damage(path):
    raw = bytearray(path.read_bytes())
    raw[-100] ^= 1
    path.write_bytes(raw)


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda d: damage(d / "weights.safetensors"), "damaged"),
        (lambda d: (d / "weights.safetensors").write_bytes(b"123"), "damaged"),
        (lambda d: (d / "config.json").write_text("{"), "damaged"),
        (lambda d: (d / "config.json").unlink(), "no saved model"),
        (lambda d: edit(d / "config.json", '"format": ', '"format": 9'), "Upgrade"),
        (lambda d: edit(d / "config.json", '"gaussian"', '"this.Zen"'), "no model named"),
    ],
)
def test_spoiled_files_get_a_clear_error(spoil, message, tmp_path):
    World(Gaussian(box(1), box(1))).save(tmp_path)
    spoil(tmp_path)
    with pytest.raises(VamlError, match=message):
        vaml.load_world(tmp_path)
    assert "this" not in sys.modules


def test_ten_thousand_states_train_in_under_two_gigabytes():
    code = """
import json, resource, torch, gymnasium, vaml
from vaml import features, losses, models
states, actions = (vaml.Codec(gymnasium.spaces.Discrete(n)) for n in (10_000, 4))
x = torch.randint(10_000, (256, 1)).float()
no = torch.zeros(256).bool()
batch = vaml.Transitions(x, x % 4, x[:, 0], (x + 1) % 10_000, no, no)
model = models.exponential(states, actions)
optimizer, seen = torch.optim.Adam(model.parameters(), 0.03), []
for _ in range(8):
    optimizer.zero_grad()
    loss = losses.value_aware(model, batch, features.Aggregation(states))
    loss = loss + losses.likelihood(model, batch)
    loss.mean().backward()
    optimizer.step()
    seen.append(loss.mean().item())
print(json.dumps([seen, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss]))
"""
    seen, kilobytes = json.loads(subprocess.check_output([sys.executable, "-c", code]))
    assert seen[-1] < seen[0] - 1
    assert kilobytes < 2e6 * (1000 if sys.platform == "darwin" else 1)

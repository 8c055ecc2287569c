"""A tape must be impossible to tell from its function, except by the clock."""

import copy
import sys
from functools import partial

import numpy as np
import pytest
import torch
from toys import box, transitions

from vaml import ModelEnv, ModelVectorEnv, World, tape
from vaml.models import Gaussian
from vaml.tape import Tape


@pytest.fixture
def trusted(monkeypatch):
    """Lets tapes record the functions in this file."""
    monkeypatch.setattr(tape, "_KNOWN_CODE", tape._KNOWN_CODE | {__name__})


def reshaped_in_place(x):
    return (x[None] + 1).squeeze_(0).mul_(2)


def literal_changed_in_place(x):
    return torch.tensor([1.0, 2.0, 3.0]).add_(x)


def gradient(x):
    point = x.detach().requires_grad_()
    return torch.autograd.grad((point.sin() * point.flip(0)).sum(), point)[0]


STATIC = {
    "views": lambda x: x[1:].exp()[None].T.expand(2, 2).reshape(4),
    "numbers": lambda x: (1 - x / 3) * 0.1 + torch.zeros(3).add_(x, alpha=2),
    "types": lambda x: x * x.sum().double() + (x > 0).long(),
    "several outputs": lambda x: x.sort().values * x.max(0).indices,
    "random": lambda x: x + torch.randn(3) * torch.rand(3) + torch.randperm(3),
    "gather": lambda x: x[torch.randint(3, [5])],
    "reshaped in place": reshaped_in_place,
    "literal": literal_changed_in_place,
    "gradient": gradient,
}
DYNAMIC = {
    "branch": lambda x: x if x.sum() > 0 else -x,
    "item": lambda x: x * x[0].item(),
    "mask": lambda x: x[x > 0],
    "nonzero": lambda x: (x > 0).nonzero(),
    "numpy": lambda x: torch.from_numpy(x.numpy() * 2),
    "list": lambda x: torch.tensor(x.tolist()),
    "large": lambda x: x.repeat(3_000_000).sum(),
}


@pytest.mark.parametrize("name", STATIC | DYNAMIC)
def test_it_gives_the_functions_results(name, trusted):
    function, x = (STATIC | DYNAMIC)[name], torch.zeros(3)
    taped = Tape(lambda: function(x))
    for seed in range(8):
        x.normal_()
        torch.manual_seed(seed)
        expected = function(x)
        torch.manual_seed(seed)
        assert torch.equal(taped(), expected)
    assert taped.repeats == (name in STATIC)


def test_the_users_code_always_runs():
    layer, calls = torch.nn.Linear(2, 2), []
    layer.register_forward_hook(lambda *_: calls.append(1))
    taped = Tape(partial(layer, torch.zeros(2)))
    for _ in range(5):
        taped()
    assert len(calls) == 5 and sys.getprofile() is None


def noisy_world():
    world, states = World(Gaussian(box(2), box(1, 1.0), members=3)), torch.randn(50, 2)
    world.calibrate(transitions(states, states[:, :1], states.sin(), states[:, 0]))
    for weights in world.parameters():
        torch.nn.init.normal_(weights, std=0.1)
    return world


def play(env):
    env.reset(seed=0)
    env.action_space.seed(0)
    steps = [env.step(env.action_space.sample()) for _ in range(40)]
    return np.array([np.concatenate([np.ravel(part) for part in step[:4]]) for step in steps])


def replace_weights(world):
    torch.nn.utils.vector_to_parameters(
        torch.nn.utils.parameters_to_vector(world.parameters()) / 2, world.parameters()
    )


CHANGES = {
    "trained": lambda world: world.model.network.last.data.mul_(2),
    "new weights": replace_weights,
    "new model": lambda world: setattr(world, "model", noisy_world().model),
    "new reward": lambda world: setattr(world, "reward", lambda x, a, y: y[:, 0]),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("count", [1, 7])
def test_a_learned_environment_follows_its_world(change, count, monkeypatch):
    def make():
        return ModelVectorEnv(world, count, branch=False)

    world = noisy_world()
    env = make()
    before = play(env)
    assert all(each.repeats for each in env._tapes.values())
    CHANGES[change](world)
    after = play(env)
    monkeypatch.setattr(Tape, "__call__", lambda self: self.function())
    assert np.array_equal(after, play(make())) and not np.array_equal(after, before)


def test_a_copied_environment_is_independent():
    env, action = ModelEnv(noisy_world(), branch=False), np.zeros(1, np.float32)
    play(env)
    twin = copy.deepcopy(env)
    ahead = [twin.step(action)[1] for _ in range(20)]
    assert ahead == [env.step(action)[1] for _ in range(20)] and len(set(ahead)) == 20


def test_an_environment_can_enter_and_leave_inference_mode():
    world = noisy_world()
    env = ModelEnv(world, branch=False)
    with torch.inference_mode():
        inside = play(env)
    assert np.array_equal(inside, play(env))
    assert np.array_equal(inside, play(ModelEnv(world, branch=False)))

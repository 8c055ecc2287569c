"""An exported policy acts as its agent does, in a process that cannot import vaml."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import ACTIONS, OBSERVATIONS, TINY, Deliveries

import vaml
from vaml.envs import make_env, run_episodes
from vaml.models import ConvEncoder, Encoder, Gaussian, Memory
from vaml.models.encoders import MLPEncoder
from vaml.planners import FittedValueIteration
from vaml.spaces import Categories, Codec, Labels, Record
from vaml.spaces.traced import decode, encode

FIXTURES = Path(__file__).parent / "fixtures"
RECORD = Record({"grade": Labels("AB"), "x": spaces.Box(-1, 1, ()), "at": Categories([0.1, 50.5])})
DEPLOYED = """
import pickle, sys
sys.modules["vaml"] = None
import onnxruntime, torch

def leaves(x):
    if isinstance(x, (dict, tuple)):
        return [y for part in (x.values() if isinstance(x, dict) else x) for y in leaves(part)]
    return [x]

def tensors(x):
    if isinstance(x, dict):
        return {key: tensors(part) for key, part in x.items()}
    return tuple(map(tensors, x)) if isinstance(x, tuple) else torch.from_numpy(x)

answers = []
for path, batches in pickle.load(sys.stdin.buffer):
    if path.endswith(".pt2"):
        policy = torch.export.load(path).module()
        answers.append([policy(*tensors(batch)).numpy() for batch in batches])
    else:
        session = onnxruntime.InferenceSession(path)
        names = [x.name for x in session.get_inputs()]
        answers.append([session.run(None, dict(zip(names, leaves(x))))[0] for x in batches])
pickle.dump(answers, sys.stdout.buffer)
"""


class Masked(Deliveries):
    """Forbids the four actions that would leave its space."""

    def reset(self, **options):
        return super().reset(**options)[0], {"action_mask": np.arange(6) < 2}

    def step(self, action):
        return *super().step(action)[:4], {"action_mask": np.arange(6) < 2}


gymnasium.register("Masked-v0", Masked, kwargs={"states": 3, "actions": 6}, max_episode_steps=10)


def agent_for(observations, actions, encoder=Encoder, **options):
    """An untrained agent whose actions depend on all that it sees."""
    observations, actions = Codec(observations), Codec(actions)
    encoder = encoder(observations, actions=actions, **options)
    world = vaml.World(Gaussian(encoder.states, actions), encoder=encoder)
    agent = vaml.Agent(world, FittedValueIteration(encoder.states, actions))
    torch.nn.init.normal_(agent.planner.policy.average.last, std=0.2)
    return agent


def draws(space, count):
    space.seed(count)
    return [space.sample() for _ in range(count)]


def assert_deployed_alike(agents, suffix, folder):
    jobs, expected = [], []
    for number, agent in enumerate(agents):
        agent.export(path := folder / f"{number}{suffix}")
        seen, taken = agent.world.observations, agent.world.actions
        lists = [draws(seen.copy_space(), count) for count in (1, 37)]
        jobs.append((str(path), [(seen.decode(seen.encode(seen.stack(x))),) for x in lists]))
        expected.append([taken.stack(agent.act_many(x)) for x in lists])
        assert os.fsencode(Path(vaml.__file__).parent) not in path.read_bytes()
    done = subprocess.run(
        [sys.executable, "-c", DEPLOYED], input=pickle.dumps(jobs), capture_output=True
    )
    assert done.returncode == 0, done.stderr.decode()
    for agent, found, wanted in zip(agents, pickle.loads(done.stdout), expected, strict=True):
        for actions, reference in zip(found, wanted, strict=True):
            assert actions.dtype == agent.world.actions.space.dtype
            assert actions == pytest.approx(reference, abs=1e-4)


@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_the_file_acts_as_the_agent_without_vaml(suffix, tmp_path):
    mixed = agent_for(OBSERVATIONS["mixed"], ACTIONS["box"], MLPEncoder)
    assert_deployed_alike([mixed, vaml.load_agent(FIXTURES / "runs/tabular")], suffix, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".pt2", ".onnx"])
def test_so_does_every_planner_and_space(suffix, tmp_path):
    names = ["discrete", "labels", "linear", "sac"]
    agents = [vaml.load_agent(FIXTURES / "runs" / name) for name in names]
    camera = spaces.Dict(eye=spaces.Box(0, 255, (30, 30, 3), np.uint8), x=OBSERVATIONS["box"])
    agents += [agent_for(camera, ACTIONS["box"], ConvEncoder, channels=4)]
    agents += [agent_for(RECORD, Categories([-1.5, 2.0]))]
    agents += [agent_for(space, ACTIONS["multidiscrete"]) for space in OBSERVATIONS.values()]
    assert_deployed_alike(agents, suffix, tmp_path)


@pytest.mark.slow
def test_so_do_the_offline_planners(vaml_command, tmp_path):
    agents = []
    for task in ("Reach-v0", "CartPole-v1", "FrozenLake-v1"):
        env = make_env(task)
        env.action_space.seed(0)
        run_episodes(lambda env=env: env, lambda _, env=env: env.action_space.sample(), 30).save(
            "log.npz"
        )
        vaml_command(
            f"train data=log.npz loop.rounds=1 loop.updates=4 trainer.progress=false out={task}"
        )
        agents.append(agent := vaml.load_agent(task))
        assert type(agent.planner).__module__.startswith("vaml.offline")
        if hasattr(agent.planner, "ladder"):
            agent.planner.rung.fill_(2)
            torch.nn.init.normal_(agent.planner.ladder.network.last)
    for suffix in (".pt2", ".onnx"):
        assert_deployed_alike(agents, suffix, tmp_path)


@pytest.mark.parametrize("space", [*OBSERVATIONS.values(), RECORD], ids=[*OBSERVATIONS, "record"])
def test_tensors_are_encoded_as_arrays_are(space):
    codec = Codec(space)
    batch = codec.stack(draws(space, 20))
    found = encode(space, torch.utils.data.default_convert(batch), torch.zeros(1))
    assert found.equal(codec.encode(batch))


@pytest.mark.parametrize(
    "space",
    [
        *ACTIONS.values(),
        Categories([0.1, 7.3]),
        spaces.Box(-2, 3, (2,), np.int32),
        Record({"a": Labels("AB"), "b": Categories([0.1, 7.3])}),
    ],
)
def test_tensors_are_decoded_as_arrays_are(space):
    codec = Codec(space)
    rows = codec.enumerate() if codec.finite else 4 * torch.randn(50, codec.size)
    found = decode(codec, rows).numpy()
    assert found.dtype == space.dtype and np.array_equal(found, codec.decode(rows))


def test_the_file_refuses_what_the_agent_refuses(tmp_path):
    space = spaces.Tuple([spaces.Box(-1, 1, (1,)), spaces.MultiDiscrete([3, 3])])
    agent_for(space, ACTIONS["box"]).export(tmp_path / "policy.pt2")
    policy = torch.export.load(tmp_path / "policy.pt2").module()
    assert policy((torch.zeros(1, 1).double(), torch.tensor([[2, 0]]))).shape == (1, 2, 1)
    for number, labels in [(0.0, [3, 0]), (0.0, [0, -1]), (torch.nan, [0, 0])]:
        with pytest.raises(IndexError):
            policy((torch.tensor([[number]]), torch.tensor([labels])))


@pytest.mark.parametrize(("shape", "encoder"), [((2,), Encoder), ((6, 6, 1), ConvEncoder)])
def test_a_history_passes_from_call_to_call(shape, encoder, tmp_path):
    agent = agent_for(spaces.Box(0, 1, shape), ACTIONS["box"], encoder, history=3)
    agent.export(tmp_path / "policy.pt2")
    program = torch.export.load(tmp_path / "policy.pt2")
    policy, memory = program.module(), torch.zeros_like(program.example_inputs[0][1])
    memories = [Memory(), Memory()]
    for step, observations in enumerate(torch.rand(7, 2, *shape)):
        if step == 4:  # One of the two episodes starts again.
            memory[1], memories[1] = 0, Memory()
        actions, memory = policy(observations, memory)
        wanted = np.array(agent.act_many(list(observations.numpy()), memories))
        assert actions.numpy() == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize("planner", ["planner.gamma=0.9", "planner=fvi planner.gamma=1"])
def test_masks_and_earnings_are_inputs(planner, vaml_command):
    vaml_command("train env.id=Masked-v0 steps=20 planner.cvar=0.2 out=run", TINY, planner)
    agent, rng = vaml.load_agent("run"), np.random.default_rng(0)
    if "fvi" in planner:
        torch.nn.init.normal_(agent.planner.base.policy.average.last)
    else:
        agent.planner.q_values.normal_()
    agent.export("policy.pt2")
    policy, gamma = torch.export.load("policy.pt2").module(), agent.planner.gamma
    memories, earned, rewards = [Memory() for _ in range(30)], np.zeros(30), [None] * 30
    for step in range(3):
        observations, masks = rng.integers(3, size=30), rng.random((30, 6)) < [1, *[0.5] * 5]
        inputs = [observations, masks, earned, *[np.full(30, gamma**step)] * (gamma < 1)]
        wanted = agent.act_many(list(observations), memories, list(masks), rewards)
        assert policy(*map(torch.tensor, inputs)).tolist() == wanted
        rewards = list(rng.normal(-3, 3, 30))
        earned += gamma**step * np.array(rewards)


def test_an_export_that_cannot_be_made_is_refused(tmp_path, monkeypatch):
    search, policy = vaml.load_agent(FIXTURES / "runs/cem"), tmp_path / "policy.pt2"
    with pytest.raises(vaml.VamlError, match=r"agent\.planner\.base"):
        search.export(policy)
    agent = vaml.Agent(search.world, search.planner.base)
    for _ in range(2):
        agent.export(policy)
    assert search.world.origins.visits.numpy().tobytes() not in policy.read_bytes()
    policy.write_text("mine")
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    for name, remedy in [("policy.pt2", "Move it"), ("a.pt", "pt2"), ("a.onnx", r"\[onnx\]")]:
        with pytest.raises(vaml.VamlError, match=remedy):
            agent.export(tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]

"""Our side of the benchmark, through the interfaces that users call."""

import logging
import resource
import tempfile
import warnings
from pathlib import Path

import lightning
import numpy as np
import torch
from gymnasium.spaces import Box, Discrete

import vaml
from scripts.speed.jobs import (
    BATCH,
    HORIZON,
    ITERATIONS,
    PARTICLES,
    PLANS,
    SIZES,
    Size,
    median_seconds,
    serve,
    synthetic,
)
from vaml.data import Episodes
from vaml.losses import Term, likelihood, value_aware
from vaml.models import Gaussian, exponential
from vaml.planners import CEM, FittedValueIteration, RandomPolicy
from vaml.training import Loop, WorldLearner


def make_data(size: Size, rows: int) -> vaml.Transitions:
    states, actions, rewards, next_states = map(torch.from_numpy, synthetic(size, rows))
    ends = torch.arange(rows) % 200 == 199
    return vaml.Transitions(states, actions, rewards, next_states, torch.zeros_like(ends), ends)


def make_world(size: Size, bfloat16: bool = False) -> vaml.World:
    states = vaml.Codec(Box(-np.inf, np.inf, (size.observations,)))
    actions = vaml.Codec(Box(-1, 1, (size.actions,)))
    world = vaml.World(
        Gaussian(states, actions, size.width, size.depth, size.members, bfloat16=bfloat16)
    )
    world.calibrate(make_data(size, 1000))
    return world


def seconds_per_update(
    world: vaml.World, term: Term, data: vaml.Transitions, own_loader: bool = False
) -> float:
    """Under Lightning: in the loop that `vaml train` runs, or from a user's `DataLoader`."""
    updates = data.rows // BATCH

    def fit() -> None:
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        if own_loader:
            return trainer.fit(WorldLearner(world, term), data.loader(BATCH))
        agent = vaml.Agent(world, RandomPolicy(world.states, world.actions))
        loop = Loop(agent, term, data=data, rounds=1, updates=updates, batch_size=BATCH)
        loop.held_out = None  # The peer does not validate either.
        trainer.fit(loop)

    return median_seconds(fit) / updates


def step(size: str, rows: int, bfloat16: bool = False) -> float:
    world, actions = make_world(SIZES[size], bfloat16), synthetic(SIZES[size], rows)[1]
    env = (
        vaml.ModelVectorEnv(world, rows, branch=False)
        if rows > 1
        else vaml.ModelEnv(world, branch=False)
    )
    env.reset(seed=0)
    return median_seconds(lambda: env.step(actions if rows > 1 else actions[0]))


def train(
    size: str, updates: int, bfloat16: bool = False, loss: str = "mle", own_loader: bool = False
) -> float:
    world = make_world(SIZES[size], bfloat16)
    features = FittedValueIteration(world.states, world.actions).features
    term = Term(likelihood) if loss == "mle" else Term(value_aware, features)
    return seconds_per_update(world, term, make_data(SIZES[size], updates * BATCH), own_loader)


def cem(size: str, bfloat16: bool = False) -> float:
    world = make_world(SIZES[size], bfloat16)
    base = FittedValueIteration(world.states, world.actions)
    search = {
        "horizon": HORIZON,
        "population": PLANS,
        "iterations": ITERATIONS,
        "particles": PARTICLES,
    }
    agent = vaml.Agent(world, CEM(base, from_policy=False, **search))
    return median_seconds(lambda: agent.act(np.zeros(world.states.size, np.float32)))


def act(count: int) -> float:
    """One observation of `count` coordinates."""
    world = make_world(Size(count, 1, 1, 2, 64))
    agent = vaml.Agent(world, FittedValueIteration(world.states, world.actions))
    return median_seconds(lambda: agent.act(np.zeros(count, np.float32)), 0.3)


def load(count: int) -> float:
    """An NPZ file of `count` transitions, read and encoded."""
    size = SIZES["small"]
    world, data = make_world(size), make_data(size, count)
    data = data._replace(next_states=data.states.roll(-1, 0))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "data.npz")
        Episodes.from_transitions(data, world.states, world.actions).save(path)
        return median_seconds(
            lambda: vaml.read_episodes(path).transitions(world.states, world.actions)
        )


def finite(count: int) -> float:
    """An update of the low-rank exponential family on `count` states."""
    states = torch.randint(count, (20 * BATCH, 1)).float()
    never = torch.zeros(len(states), dtype=torch.bool)
    data = vaml.Transitions(states, states % 4, states[:, 0], (states + 1) % count, never, never)
    model = exponential(vaml.Codec(Discrete(count)), vaml.Codec(Discrete(4)), rank=32)
    return seconds_per_update(vaml.World(model), Term(likelihood), data)


def megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


if __name__ == "__main__":
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_flush_denormal(True)  # As the command does.
    serve({job.__name__: job for job in (step, train, cem, act, load, finite, megabytes)})

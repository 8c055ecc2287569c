"""Our side of the benchmark, through the interfaces that users call."""

import logging
import resource
import tempfile
import warnings
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import pandas as pd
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
from vaml.envs import make_env
from vaml.features import expect
from vaml.losses import Term, anchored, likelihood, value_aware
from vaml.models import ConvEncoder, Encoder, Gaussian, Shifted, exponential
from vaml.planners import CEM, FittedValueIteration, RandomPolicy
from vaml.training import Loop, WorldLearner
from vaml.training.checkpoint import save_checkpoint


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
    world: vaml.World,
    term: Term,
    data: vaml.Transitions,
    own_loader: bool = False,
    compiled: bool = False,
) -> float:
    """Under Lightning: in the loop that `vaml train` runs, or from a user's `DataLoader`."""
    updates = data.rows // BATCH

    def fit() -> None:
        trainer = lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True)
        if own_loader:
            return trainer.fit(WorldLearner(world, term), data.loader(BATCH))
        agent = vaml.Agent(world, RandomPolicy(world.states, world.actions))
        loop = Loop(
            agent, term, data=data, rounds=1, updates=updates, batch_size=BATCH, compile=compiled
        )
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


def train(size: str, updates: int, bfloat16: bool = False, loss: str = "mle", **how: bool) -> float:
    world = make_world(SIZES[size], bfloat16)
    features = FittedValueIteration(world.states, world.actions).features
    term = Term(likelihood) if loss == "mle" else Term(value_aware, features)
    return seconds_per_update(world, term, make_data(SIZES[size], updates * BATCH), **how)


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


def seconds_per_call(agent: vaml.Agent, term: Term, data: Any, compiled: bool = False) -> float:
    """One update of world and planner, with the drawing of its batch."""
    loop = Loop(agent, term, data=data, rounds=1, updates=2, compile=compiled)
    lightning.Trainer(accelerator="cpu", max_epochs=1, barebones=True).fit(loop)
    return median_seconds(
        lambda: loop.update(loop.replay.sample(loop.batch_size), torch.Tensor.backward)
    )


def update(own: str | None, compiled: bool) -> float:
    """A value-aware update with an `own` loss, critic or reward, as a user would write it."""
    size = Size(17, 6, 1, 3, 128)
    world, nn = make_world(size), torch.nn
    planner = FittedValueIteration(world.states, world.actions)
    layers = [part for n in (17, 128) for part in (nn.Linear(n, 128), nn.LayerNorm(128), nn.SiLU())]

    def loss(model: Any, batch: vaml.Transitions, features: Any) -> torch.Tensor:
        target = features(batch.next_states)
        error = expect(features, model(batch.states, batch.actions)).squared_error(target)
        return error.masked_fill(batch.terminated, 0.0)

    if own == "reward":
        world = vaml.World(world.model, lambda x, a, y: y[:, 0] - a.square().sum(-1))
    critic = nn.Sequential(*layers) if own == "critic" else None
    term = Term(loss if own == "loss" else value_aware, critic)
    return seconds_per_call(vaml.Agent(world, planner), term, make_data(size, 2000), compiled)


def history(count: int) -> float:
    """An update with a history of `count` observations."""
    size = SIZES["standard"]
    world = make_world(size)
    encoder = Encoder(world.states, world.actions, count)
    newest = Gaussian(encoder.window.new, encoder.window.known_with_action)
    world = vaml.World(Shifted(newest, world.states, world.actions, count), encoder=encoder)
    agent = vaml.Agent(world, FittedValueIteration(world.states, world.actions))
    return seconds_per_call(agent, Term(anchored), make_data(size, 2000))


def pictures(count: int) -> float:
    """An update on three colour frames of about `count` pixels."""
    shape, rng = (round(count**0.5),) * 2 + (3,), np.random.default_rng(0)
    observations, actions = vaml.Codec(Box(0, 255, shape, np.uint8)), vaml.Codec(Box(-1, 1, (1,)))
    encoder = ConvEncoder(observations, actions=actions, history=3)
    world = vaml.World(Gaussian(encoder.states, actions), encoder=encoder)
    frames, ends = rng.integers(256, size=(201, *shape), dtype=np.uint8), np.arange(200) % 50 == 49
    steps = frames[:-1], rng.random((200, 1)), rng.random(200), frames[1:], ends & False, ends
    agent = vaml.Agent(world, FittedValueIteration(world.states, actions))
    return seconds_per_call(agent, Term(anchored), Episodes(*steps))


def table(count: int) -> float:
    """A CSV file of `count` steps, with numbers, text and timestamps."""
    rng, rows = np.random.default_rng(0), np.arange(count)
    columns: dict[str, Any] = {"episode": rows // 200, "step": rows.astype("datetime64[m]")}
    columns |= {f"state_{i}": rng.random(count) for i in range(8)}
    columns |= {"state_8": rng.choice(["low", "high"], count), "action": rng.random(count)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "log.csv")
        pd.DataFrame(columns | {"reward": rng.random(count)}).to_csv(path, index=False)
        return median_seconds(lambda: vaml.read_episodes(path))


def dyna(count: int) -> float:
    """What a `ModelReplay` adds to 25 real steps, on a replay of `count`."""
    replay = tuple(make_data(SIZES["standard"], count))[:5]
    actor, critic = torch.nn.Linear(17, 6), torch.nn.Bilinear(17, 6, 1)
    model = vaml.ModelReplay(17, 6, policy=actor, q=critic)
    return median_seconds(lambda: (model.fit(*replay), [model.sample(256) for _ in range(250)]))


def checkpoint(count: int) -> float:
    """That of a loop whose replay holds `count` collected steps."""
    size = Size(17, 6, 1, 3, 128)
    world = make_world(size)
    agent = vaml.Agent(world, FittedValueIteration(world.states, world.actions))
    loop = Loop(agent, Term(anchored), partial(make_env, "HalfCheetah-v5"), steps=count)
    loop.replay.add(make_data(size, count))
    with tempfile.TemporaryDirectory() as folder:
        return median_seconds(lambda: save_checkpoint(loop, Path(folder)))


def megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


if __name__ == "__main__":
    logging.getLogger("lightning.pytorch").setLevel(logging.ERROR)
    warnings.simplefilter("ignore")
    torch.set_flush_denormal(True)  # As the command does.
    jobs: Any = step, train, cem, act, load, finite, update, history, pictures, table, dyna
    serve({job.__name__: job for job in (*jobs, checkpoint, megabytes)})

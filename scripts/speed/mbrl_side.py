"""mbrl-lib's side of the benchmark. It runs in mbrl's own environment."""

import time
from typing import Any

import gymnasium
import numpy as np
import torch
from mbrl import models, planning, util
from mbrl.env.termination_fns import no_termination
from mbrl.util.common import get_basic_buffer_iterators
from omegaconf import OmegaConf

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


def make_model(size: Size) -> Any:
    ensemble = models.GaussianMLP(
        size.observations + size.actions,
        size.observations + 1,
        "cpu",
        num_layers=size.depth,
        ensemble_size=size.members,
        hid_size=size.width,
        propagation_method="random_model",
        activation_fn_cfg={"_target_": "torch.nn.SiLU"},
    )
    model = models.OneDTransitionRewardModel(ensemble, normalize=True)
    model.set_elite(list(range(5)))
    return model


def make_env(size: Size, model: Any) -> Any:
    spaces: gymnasium.Env = gymnasium.Env()
    spaces.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (size.observations,))
    spaces.action_space = gymnasium.spaces.Box(-1, 1, (size.actions,))
    return models.ModelEnv(spaces, model, no_termination, generator=torch.Generator())


def make_agent(
    env: Any, bound: float, plans: int, particles: int, horizon: int, iterations: int
) -> Any:
    search = {
        "num_iterations": iterations,
        "elite_ratio": 0.1,
        "population_size": plans,
        "alpha": 0.1,
    }
    optimizer = {
        "_target_": "mbrl.planning.CEMOptimizer",
        "device": "cpu",
        "return_mean_elites": True,
    }
    agent = planning.TrajectoryOptimizerAgent(
        OmegaConf.create(optimizer | search), [-bound], [bound], horizon
    )
    agent.set_trajectory_eval_fn(
        lambda state, actions: env.evaluate_action_sequences(actions, state, particles)
    )
    return agent


def batches(replay: Any, size: Size, batch: int) -> Any:
    return get_basic_buffer_iterators(replay, batch, 0, size.members)[0]


def step(size: str, rows: int) -> float:
    states, actions, _, _ = synthetic(SIZES[size], max(rows, 5))  # One row for each elite at least.
    env = make_env(SIZES[size], make_model(SIZES[size]))
    state = env.reset(states)
    return median_seconds(lambda: env.step(actions, state, sample=True))


def train(size: str, updates: int) -> float:
    shape, rows = SIZES[size], updates * BATCH
    states, actions, rewards, next_states = synthetic(shape, rows)
    replay, never = (
        util.ReplayBuffer(rows, states.shape[1:], actions.shape[1:]),
        np.zeros(rows, bool),
    )
    replay.add_batch(states, actions, next_states, rewards, never, never)
    model = make_model(shape)
    model.update_normalizer(replay.get_all())
    trainer, data = models.ModelTrainer(model), batches(replay, shape, BATCH)
    return (
        median_seconds(lambda: trainer.train(data, num_epochs=1, evaluate=False, silent=True))
        / updates
    )


def cem(size: str) -> float:
    env = make_env(SIZES[size], make_model(SIZES[size]))
    agent = make_agent(env, 1.0, PLANS, PARTICLES, HORIZON, ITERATIONS)
    return median_seconds(lambda: agent.act(np.zeros(SIZES[size].observations, np.float32)))


def pets(seed: int, target: float) -> dict[str, float]:
    """A lean PETS on Pendulum, until ten test episodes reach the target. They are not timed."""
    torch.manual_seed(seed)
    size, env = SIZES["small"], gymnasium.make("Pendulum-v1")
    model, replay = (
        make_model(size),
        util.ReplayBuffer(2000, (3,), (1,), rng=np.random.default_rng(seed)),
    )
    trainer = models.ModelTrainer(model, optim_lr=3e-3)
    agent = make_agent(make_env(size, model), 2.0, 100, 5, 15, 3)
    env.action_space.seed(seed)

    def play(episode: int, record: bool) -> float:
        agent.reset()
        state, total = env.reset(seed=1000 * seed + episode)[0], 0.0
        for _ in range(200):
            action = agent.act(state) if episode else env.action_space.sample()
            following, reward, *_ = env.step(action)
            if record:
                replay.add(state, action, following, reward, False, False)
            state, total = following, total + float(reward)
        return total

    began, scoring = time.process_time(), 0.0
    for episode in range(10):
        play(episode, record=True)
        model.update_normalizer(replay.get_all())
        trainer.train(
            batches(replay, size, 128),
            num_epochs=500 * 128 // len(replay),
            evaluate=False,
            silent=True,
        )
        start, total = time.process_time(), 0.0
        for test in range(10):
            total += play(100 + test, record=False)
            if total < 10 * target:  # Rewards are negative, so the mean cannot recover.
                break
        scoring += time.process_time() - start
        if total >= 10 * target:
            break
    return {"seconds": time.process_time() - began - scoring, "steps": len(replay)}


if __name__ == "__main__":
    serve({"step": step, "train": train, "cem": cem, "pets": pets})

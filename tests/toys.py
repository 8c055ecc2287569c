"""Small environments, data and exact worlds whose right answers are known."""

import os

import gymnasium
import numpy as np
import torch
from gymnasium import spaces

from vaml import Codec, Transitions, World
from vaml.distributions import gaussian
from vaml.models import Model, Outcome

QUICK = (
    "loop.updates=10 loop.round_steps=20 evaluation.episodes=2 evaluation.curve_episodes=1 "
    "trainer.progress=false"
)
TINY = f"{QUICK} loop.updates=2 loop.batch_size=8 evaluation.curve_episodes=0"


def box(size, limit=np.inf):
    return Codec(spaces.Box(-limit, limit, (size,)))


def discrete(count):
    return Codec(spaces.Discrete(count))


def transitions(states, actions, next_states, rewards=None, terminated=None, truncated=None):
    never = torch.zeros(len(states), dtype=torch.bool)
    return Transitions(
        states,
        actions,
        torch.zeros(len(states)) if rewards is None else rewards,
        next_states,
        never if terminated is None else terminated,
        never if truncated is None else truncated,
    )


def fit(parameters, loss, steps=300, rate=0.01):
    optimizer = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().mean().backward()
        optimizer.step()
        schedule.step()


class Known(Model):
    """x' = move(x, a) + offset of the member + noise."""

    def __init__(self, states, actions, move, scale=1e-6, offsets=(0.0,)):
        super().__init__(states, actions, len(offsets))
        self.move, self.scale, self.offsets = move, scale, torch.tensor(offsets)

    def forward(self, states, actions, member=None):
        offsets = self.offsets[:, None, None] if member is None else self.offsets[member]
        mean = self.move(states, actions) + offsets
        return gaussian(mean, torch.full_like(mean, self.scale))


def known_world(model, reward, ends=lambda x, a: torch.zeros(len(x)), time_limit=None):
    """A world with exact heads, whose episodes start at zero."""

    def heads(states, actions):
        x, a = states.flatten(0, -2), actions.flatten(0, -2)
        parts = reward(x, a), reward(x, a), 1 - ends(x, a).float()
        return Outcome(*(part.view(states.shape[:-1]) for part in parts))

    world = World(model, time_limit=time_limit)
    world.heads.forward = heads
    world.calibrated.fill_(True)
    world.horizon.fill_(1000)
    return world


def chain(length=3, time_limit=None, actions=None):
    """x counts the steps, which pay 2, 3, 50, 50, …; step `length` terminates."""
    model = Known(box(1), actions or box(1, 1.0), lambda x, a: x + 1)
    return known_world(
        model,
        lambda x, a: torch.tensor([2.0, 3.0, 50.0])[x[:, 0].round().long().clamp(0, 2)],
        lambda x, a: x[:, 0] > length - 1.5,
        time_limit,
    )


OBSERVATIONS = {
    "box": spaces.Box(-1, 1, (2,)),
    "image": spaces.Box(0, 255, (2, 3), np.uint8),
    "discrete": spaces.Discrete(3, start=-1),
    "multidiscrete": spaces.MultiDiscrete([[2, 3], [2, 2]], start=[[1, 0], [0, -1]]),
    "binary": spaces.MultiBinary(3),
    "mixed": spaces.Dict(
        z=spaces.Discrete(3, start=5),
        a=spaces.Tuple([spaces.Box(-1, 1, (2,), np.float64), spaces.MultiBinary(2)]),
    ),
}
ACTIONS = {
    "box": spaces.Box(np.float32([[2], [-5]]), np.float32([[3], [-4]])),
    "discrete": spaces.Discrete(2, start=5),
    "multidiscrete": spaces.MultiDiscrete([2, 3]),
}
UNSUPPORTED = {"text": spaces.Text(4), "unbounded": spaces.Box(-np.inf, np.inf, (1,))}


class Random(gymnasium.Env):
    """Random observations from any space. It insists on valid actions, and can be made to fail."""

    steps = 0

    def __init__(self, observation="box", action="discrete", fault=None):
        self.observation_space = (OBSERVATIONS | UNSUPPORTED)[observation]
        self.action_space = (ACTIONS | UNSUPPORTED)[action]
        self.fault = fault

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe(), {}

    def observe(self):
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        return self.observation_space.sample()

    def step(self, action):
        assert self.action_space.contains(action), action
        self.steps += 1
        observation, reward = self.observe(), self.np_random.random()
        if self.steps == 15 and os.environ.get("TOY_FAULTS"):
            if self.fault == "raise":
                raise RuntimeError("the simulator broke")
            observation = observation * np.nan if self.fault == "observation" else observation
            reward = np.nan if self.fault == "reward" else reward
        return observation, reward, self.np_random.random() < 0.1, False, {}


class Reach(gymnasium.Env):
    """Six coordinates to steer to zero. Effort costs, so full torque is wrong."""

    observation_space = spaces.Box(-np.inf, np.inf, (6,))
    action_space = spaces.Box(-1, 1, (6,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.uniform(-1, 1, 6).astype(np.float32)
        return self.state, {}

    def step(self, action):
        reward = -(self.state @ self.state + action @ action)
        self.state += action  # In place, as some environments do.
        return self.state, reward, False, False, {}


class InPlace(gymnasium.Env):
    """Moves a point by a tenth of the action, which it scales in place."""

    observation_space, action_space = spaces.Box(-50, 50, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        self.x = np.zeros(1, "f")
        return self.x, {}

    def step(self, action):
        action *= 0.1
        self.x += action
        return self.x, -abs(float(self.x[0])), False, False, {}


class Rig(gymnasium.Env):
    """One simulator stands behind every instance. It calls `hook` before each step."""

    observation_space, action_space = spaces.Box(0, 1e4, (1,)), spaces.Discrete(2)
    clock, hook = 0, staticmethod(lambda: None)

    def reset(self, *, seed=None, options=None):
        Rig.clock = 0
        return np.zeros(1, "f"), {}

    def step(self, action):
        Rig.hook()
        Rig.clock += 1
        return np.float32([Rig.clock]), Rig.clock, False, False, {}


class Overshoot(Rig):
    """It declares bounds of -1 and 1, and counts from 0 to 10."""

    observation_space = spaces.Box(-1, 1, (1,))


class Deliveries(gymnasium.Env):
    """The observation 2 ends an episode. With two states, it lies outside the declared space."""

    def __init__(self, states=2, actions=2):
        self.observation_space, self.action_space = map(spaces.Discrete, (states, actions))

    def reset(self, *, seed=None, options=None):
        self.done = 0
        return 0, {}

    def step(self, action):
        self.done += int(action)
        return self.done, float(action), self.done == 2, False, {}


class Counter(gymnasium.Env):
    """Counts its actions, in a space of whole numbers without a bound."""

    def __init__(self, low=0):
        self.observation_space = spaces.Box(float(low), np.inf, (3,), np.int64)
        self.action_space = spaces.Discrete(3, dtype=np.int32)

    def reset(self, *, seed=None, options=None):
        self.counts = np.zeros(3, np.int64)
        return self.counts, {}

    def step(self, action):
        self.counts[action] += 1
        return self.counts, float(action), False, False, {}


def first_action(states, actions, next_states):
    return actions[:, 0]


def reach_reward(states, actions, next_states):
    return -(states.square().sum(-1) + actions.square().sum(-1))


def reach_critic(states):
    return -states.square().sum(-1)


gymnasium.register("Random-v0", Random, max_episode_steps=7)
for task in (Reach, InPlace, Rig, Overshoot, Deliveries, Counter):
    gymnasium.register(f"{task.__name__}-v0", task, max_episode_steps=10)

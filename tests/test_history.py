"""Windows of past observations and actions, from the replay to the agent."""

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from toys import ACTIONS, OBSERVATIONS, TINY, box, discrete, transitions

import vaml
from vaml.data import Replay
from vaml.envs import make_env, run_episodes
from vaml.models import Gaussian, Memory
from vaml.spaces import Window
from vaml.training.markov import needs_history


def random_steps(observations, actions, count=40):
    def rows(codec):
        codec.space.seed(int(torch.randint(1000, ())))
        return codec.encode(codec.stack([codec.space.sample() for _ in range(count)]))

    next_states, ends = rows(observations), torch.rand(count) < 0.2
    states = rows(observations).where(ends.roll(1)[:, None], next_states.roll(1, 0))
    return transitions(states, rows(actions), next_states, truncated=ends)


def test_a_window_holds_changes_and_stops_at_the_start_of_its_episode():
    states = torch.tensor([[1.0], [3], [7], [100]])
    next_states, actions = torch.tensor([[3.0], [7], [15], [90]]), torch.tensor([[0.0], [1]] * 2)
    ends = torch.tensor([False, False, True, True])
    replay = Replay(box(1), discrete(2), history=3)
    replay.add(transitions(states, actions, next_states, terminated=ends))
    windows = replay.since(0)
    assert windows.states.tolist() == [
        [0, 1, 0, 0, 0, 0, 0],
        [2, 1, 0, 1, 0, 0, 0],
        [4, 3, 2, 0, 1, 1, 0],
        [0, 100, 0, 0, 0, 0, 0],
    ]
    assert windows.next_states[2:].tolist() == [[8, 7, 4, 1, 0, 0, 1], [-10, 100, 0, 0, 1, 0, 0]]


@pytest.mark.parametrize("length", [2, 4])
@pytest.mark.parametrize("action", ACTIONS)
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_replay_memory_and_shift_make_the_same_windows(observation, action, length):
    codecs = vaml.Codec(OBSERVATIONS[observation]), vaml.Codec(ACTIONS[action])
    data, replay, window = random_steps(*codecs), Replay(*codecs, length), Window(*codecs, length)
    for rows in torch.arange(data.rows).split(7):
        replay.add(data.take(rows))
    windows, remembered = replay.since(0), []
    for row in range(data.rows):
        if data.starts[row]:
            memory = Memory()
        remembered.append(memory.observe(window, data.states[row, None]))
        memory.note(data.actions[row, None])
    assert torch.cat(remembered).equal(windows.states)
    torch.testing.assert_close(window.newest(windows.next_states), data.next_states)
    known = windows.next_states.split(window.sizes, -1)[1]
    torch.testing.assert_close(window.carried(windows.states, windows.actions), known)


@pytest.mark.parametrize(
    "options",
    [
        "+env.kwargs={observation:box,action:box} model.members=2 planner=cem",
        "+env.kwargs={observation:box,action:box} planner=sac loss=vagram",
        "+env.kwargs={observation:discrete,action:discrete}",
        "+env.kwargs={observation:discrete,action:discrete} model=exponential loss=mle",
        "+env.kwargs={observation:mixed,action:multidiscrete} loss=multi_step",
        "+env.kwargs={observation:mixed,action:box} encoder=mlp",
    ],
)
def test_a_run_with_a_history_acts_and_simulates_one_observation_at_a_time(options, vaml_command):
    vaml_command("train env.id=Random-v0 env.history=3 steps=30 out=run", TINY, options)
    agent = vaml.load_agent("run")
    env = vaml.ModelEnv(agent.world)
    observation, _ = env.reset(seed=0)
    observation, *_ = env.step(agent.act(observation))
    assert agent.world.observations.space.contains(observation)
    with pytest.raises(vaml.VamlError, match="Memory"):
        agent.act_many([observation])


class Drift(gymnasium.Env):
    """A position that moves at a hidden speed, which actions change."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.position, self.speed = self.np_random.uniform(-1, 1, (2, 1))
        return self.position.astype("f"), {}

    def step(self, action):
        self.speed = self.speed + 0.1 * action
        self.position = self.position + self.speed
        return self.position.astype("f"), -abs(self.speed.item()), False, False, {}


gymnasium.register("Drift-v0", Drift, max_episode_steps=20)


@pytest.fixture
def drift_log(tmp_path):
    rng = np.random.default_rng(0)
    episodes = run_episodes(lambda: make_env("Drift-v0"), lambda _: rng.uniform(-1, 1, 1), 100)
    episodes.save(tmp_path / "log.npz")


def test_a_log_of_positions_teaches_the_speed(vaml_command, drift_log):
    options = "loop.updates=150 loop.rounds=1 loss=mle planner=random trainer.progress=false"
    vaml_command("train data=log.npz env.history=2 out=run", options)
    world = vaml.load_world("run")
    predicted = world.predict([[[0.0], [0.5]], [[1.0], [0.5]]], [[[0.0], [1.0]], [[0.0], [0.0]]])
    assert predicted[:, 0] == pytest.approx([1.1, 0.0], abs=0.03)
    with pytest.raises(vaml.VamlError, match="sequences"):
        world.predict([[0.5]], [[0.0]])


@pytest.mark.slow
def test_a_run_with_a_history_resumes_as_if_unbroken(vaml_command):
    start = f"train env.id=Drift-v0 env.history=3 {TINY}"
    vaml_command(start, "steps=60 out=whole")
    vaml_command(start, "steps=40 out=broken")
    vaml_command("train resume=true steps=60 out=broken")
    whole, broken = (vaml.load_agent(run).state_dict() for run in ("whole", "broken"))
    torch.testing.assert_close(whole, broken)
    with pytest.raises(SystemExit, match=r"has env\.history=3"):
        vaml_command("evaluate run=whole +env.history=2")


def test_a_log_that_hides_the_speed_gets_the_advice(vaml_command, drift_log):
    with pytest.warns(UserWarning, match=r"env\.history=3"):
        vaml_command("train data=log.npz loop.rounds=1 out=run", TINY)


@pytest.mark.parametrize("task", ["Pendulum-v1", "CartPole-v1", "Acrobot-v1", "FrozenLake-v1"])
@pytest.mark.parametrize("distractors", [0, 20])
def test_a_markov_task_gets_no_advice_even_from_an_untrained_model(task, distractors):
    env = make_env(task, distractors=distractors)
    env.action_space.seed(0)
    codecs = vaml.Codec(env.observation_space), vaml.Codec(env.action_space)
    played = run_episodes(lambda: env, lambda _: env.action_space.sample(), 100, enough_steps=400)
    assert not needs_history(vaml.World(Gaussian(*codecs)), played.transitions(*codecs))


@pytest.mark.slow
def test_returns_depend_on_the_history(vaml_command, drift_log):
    assert "change of state_0" in vaml_command("returns data=log.npz env.history=2 gamma=0.5")
    vaml_command("train env.id=FrozenLake-v1 env.history=2 steps=20 out=run", TINY)
    assert "20 episodes" in vaml_command("returns run=run episodes=20 gamma=0.5 out=played")

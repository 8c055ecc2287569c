import pickle
from functools import partial

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.envs.registration import EnvSpec
from gymnasium.utils.env_checker import check_env
from gymnasium.vector import AutoresetMode
from stable_baselines3 import PPO
from toys import ACTIONS, OBSERVATIONS, Known, box, chain, discrete, known_world, transitions

from vaml import Codec, ModelEnv, ModelVectorEnv, VamlError, World
from vaml.diagnostics import measure_horizon
from vaml.envs import make_env, run_episodes
from vaml.envs.invariants import Invariants
from vaml.envs.make import time_limit_of
from vaml.envs.sb3 import ModelVecEnv
from vaml.models import Encoder, Gaussian, Shifted

STILL = np.zeros(1, np.float32)


def untrained(observation, action="discrete"):
    codecs = Codec(OBSERVATIONS[observation]), Codec(ACTIONS[action])
    env = make_env("Random-v0", {"observation": observation, "action": action})
    data = run_episodes(lambda: env, lambda _: env.action_space.sample(), 5).transitions(*codecs)
    world = World(Gaussian(*codecs, members=2), time_limit=7)
    world.calibrate(data)
    world.horizon.fill_(3)
    return world


@pytest.mark.parametrize("action", ["discrete", "multidiscrete"])
@pytest.mark.parametrize("observation", OBSERVATIONS)
def test_gymnasiums_checker_passes_without_warnings(observation, action):
    env = ModelEnv(untrained(observation, action))
    check_env(env)
    assert env.observation_space == OBSERVATIONS[observation]


def play(env):
    steps = [env.reset(seed=0)]
    while len(steps) == 1 or not any(steps[-1][2:4]):
        steps.append(env.step(STILL))
    return steps


def test_episodes_end_by_termination_or_at_the_sources_limit():
    assert [step[1:4] for step in play(ModelEnv(chain(2)))[1:]] == [
        (2, False, False),
        (3, True, False),
    ]
    steps = play(ModelEnv(chain(100, time_limit=7)))
    assert (len(steps), steps[-1][2:4]) == (8, (False, True))


def test_an_untrusted_model_branches_short_rollouts_from_real_states():
    world, states = chain(1000, time_limit=50), torch.arange(50.0)[:, None]
    world.calibrate(transitions(states, 0 * states, states + 1))
    world.horizon.fill_(4)
    assert len(play(ModelEnv(world))) == 5
    assert len(np.unique(ModelVectorEnv(world, 100).reset(seed=0)[0])) > 30
    whole = play(ModelEnv(world, branch=False))
    assert (len(whole), whole[0][0]) == (51, 0)
    world.horizon.fill_(0)
    with pytest.warns(UserWarning, match="never measured"):
        ModelEnv(world)


def test_the_checker_passes_for_a_world_that_is_trusted_for_one_step():
    world = untrained("box")
    world.horizon.fill_(1)
    check_env(ModelEnv(world))


@pytest.mark.parametrize(
    ("drift", "scale", "horizons"),
    [(0.0, 1.0, [21]), (1.0, 1.0, range(1, 4)), (0.0, 1e-6, [1]), (0.0, 3.0, [1])],
    ids=["exact", "biased", "too sure", "too unsure"],
)
def test_the_horizon_counts_the_error_beyond_the_tasks_noise(drift, scale, horizons):
    """x' = x / 2 + noise, and r = x. The first reward is known, the second mostly noise."""
    path = [torch.zeros(50, 1)]
    for _ in range(40):
        path.append(path[-1] / 2 + torch.randn(50, 1))
    now, then = (torch.stack(part, 1).flatten(0, 1) for part in (path[:-1], path[1:]))
    data = transitions(now, 0 * now, then, now[:, 0], truncated=torch.arange(2000) % 40 == 39)
    model = Known(box(1), box(1), lambda x, a: x / 2 + drift, scale)
    assert measure_horizon(known_world(model, lambda x, a: x[:, 0]), data) in horizons


def test_noise_among_finite_states_does_not_shorten_episodes():
    """An untrained model draws each state at random, as the task does."""
    coins = torch.randint(2, [2001, 1]).float()
    ends = torch.arange(2000) % 40 == 39
    data = transitions(coins[:-1], 0 * coins[1:], coins[1:], coins[:-1, 0], truncated=ends)
    world = known_world(Gaussian(discrete(2), box(1)), lambda x, a: x[:, 0])
    assert measure_horizon(world, data) == 40


def test_simulations_keep_the_identities_that_real_states_obey():
    """A cosine and sine, two shares that add up to one, a flag and a free coordinate."""
    angle, share, free = 6.3 * torch.rand(500), torch.rand(500), torch.randn(500)
    states = torch.stack([angle.cos(), angle.sin(), share, 1 - share, (free > 0) * 1.0, free], 1)
    world = known_world(Known(box(6), box(1, 1.0), lambda x, a: x, 0.02), lambda x, a: a[:, 0])
    world.calibrate(transitions(states, states[:, :1], states))
    envs = ModelVectorEnv(world, 200, horizon=500)
    first, _ = envs.reset(seed=0)
    last = [envs.step(np.zeros((200, 1))) for _ in range(100)][-1][0]
    assert np.hypot(last[:, 0], last[:, 1]) == pytest.approx(1, abs=0.01)
    assert last[:, 2] + last[:, 3] == pytest.approx(1, abs=0.01)
    assert (last - first)[:, 4:].std(0) == pytest.approx(0.02 * 100**0.5, rel=0.15)
    assert Invariants(states[:20].repeat(25, 1), 6).count == 0  # Too few to tell.


def test_an_episode_starts_at_a_given_state():
    env = ModelEnv(chain(100))
    assert env.reset(options={"state": [7.0]})[0] == 7
    assert env.step(STILL)[0] == pytest.approx(8, abs=1e-4)
    envs, mask = ModelVectorEnv(chain(100), 2), np.array([False, True])
    assert envs.reset(options={"state": [[3], [4]], "reset_mask": mask})[0].tolist() == [[0], [4]]
    mixed = ModelEnv(untrained("mixed"))
    state = mixed.observation_space.sample()
    assert mixed.reset(options={"state": state})[0]["z"] == state["z"]
    for options, message in [({"state": [2, 0]}, "must lie in"), ({"start": 0}, "'start'")]:
        with pytest.raises(VamlError, match=message):
            ModelEnv(untrained("box")).reset(options=options)


def test_a_given_state_starts_a_history():
    encoder = Encoder(*(codecs := (box(2), box(1, 1.0))), history=3)
    model = Gaussian(encoder.window.new, encoder.window.known_with_action)
    world = World(Shifted(model, *codecs, 3), encoder=encoder, time_limit=5)
    states = torch.randn(20, 2)
    world.calibrate(transitions(states[:-1], torch.zeros(19, 1), states[1:]))
    start, _ = ModelEnv(world, horizon=3).reset(options={"state": [0.5, -2.0]})
    assert start.tolist() == [0.5, -2.0]


def test_the_spec_pickles_takes_options_and_names_a_saved_world(tmp_path):
    world = untrained("mixed")
    env = pickle.loads(pickle.dumps(ModelEnv(world, horizon=2)))
    for options, steps in [({}, 2), ({"horizon": 5}, 5)]:
        made = gymnasium.make(env.spec, **options)
        made.reset(seed=0)
        made.unwrapped.world.heads.terminates.zero_()
        assert [made.step(5)[3] for _ in range(steps)] == [False] * (steps - 1) + [True]
    world.save(tmp_path)
    spec = EnvSpec.from_json(ModelEnv(tmp_path, horizon=4).spec.to_json())
    assert gymnasium.make(spec).unwrapped.time_limit == 4


def test_its_generator_is_its_own():
    env, state = ModelEnv(untrained("box")), torch.get_rng_state()
    runs = [(env.reset(seed=seed), env.step(5)[0].tolist())[1] for seed in (1, 1, 2)]
    assert runs[0] == runs[1] != runs[2]
    assert torch.equal(state, torch.get_rng_state())


@pytest.mark.parametrize("mode", AutoresetMode)
def test_autoreset_matches_gymnasiums_own(mode):
    world = chain(3, time_limit=5)
    ours = ModelVectorEnv(world, 2, autoreset_mode=mode)
    theirs = gymnasium.vector.SyncVectorEnv([lambda: ModelEnv(world)] * 2, autoreset_mode=mode)
    ours.reset(seed=0), theirs.reset(seed=0)
    for _ in range(9):
        (*found, info), (*expected, reference) = (e.step(np.zeros((2, 1))) for e in (ours, theirs))
        for pair in zip(found, expected, strict=True):
            np.testing.assert_allclose(*pair, atol=1e-4)
        assert info.keys() == reference.keys()
        if info:
            assert info["final_obs"][0] == pytest.approx(3, abs=1e-4)
        if mode is AutoresetMode.DISABLED and found[2].any():
            for env in (ours, theirs):
                env.reset(options={"reset_mask": found[2]})


def test_the_penalty_is_the_disagreement_about_value():
    model = Known(box(1), box(1, 1.0), lambda x, a: x, offsets=(-1.0, 0.0, 1.0))
    world = known_world(model, lambda x, a: x[:, 0], time_limit=1)
    assert play(ModelEnv(world, penalty=0.5, value=lambda x: 6 * x))[1][1] == pytest.approx(-3)
    with pytest.raises(VamlError, match="ensemble"):
        ModelEnv(chain(), penalty=1.0, value=lambda x: x)


def test_stable_baselines_gets_its_own_conventions():
    env = ModelVecEnv(chain(100, time_limit=2), 3)
    env.reset()
    env.step(np.zeros((3, 1)))
    observations, _, dones, infos = env.step(np.zeros((3, 1)))
    assert dones.all() and not observations.any() and infos[2]["TimeLimit.truncated"]
    assert infos[2]["terminal_observation"] == pytest.approx(2, abs=1e-4)
    learner = PPO("MlpPolicy", env, n_steps=8, batch_size=8, n_epochs=1, seed=0, device="cpu")
    assert learner.learn(24).num_timesteps == 24


def first_steps(**options):
    env = make_env("Pendulum-v1", **options)
    return np.array([env.reset(seed=3)[0], *(env.step(STILL)[0] for _ in range(300))])


def test_distractors_follow_their_rule_and_leave_the_task_alone():
    plain, extended = first_steps(), first_steps(distractors=5)
    dynamics = make_env("Pendulum-v1", distractors=5).dynamics
    assert np.array_equal(extended[:, :3], plain)
    np.testing.assert_allclose(extended[1:, 3:], np.sin(extended[:-1, 3:] @ dynamics), atol=1e-5)
    noisy = first_steps(distractors=5, noise=0.3)[:, 3:]
    assert (noisy[1:] - np.sin(noisy[:-1] @ dynamics)).std() == pytest.approx(0.3, rel=0.1)
    mixed = first_steps(distractors=5, mix=True)
    np.testing.assert_allclose(mixed @ mixed.T, extended @ extended.T, atol=1e-3)
    assert not np.allclose(mixed[:, :3], plain, atol=0.1)


def test_episodes_end_without_a_time_limit():
    assert len(run_episodes(lambda: make_env("CliffWalking-v1"), lambda _: 0, 1)) == 1000


def test_a_repeated_action_adds_up_rewards_and_shortens_the_time_limit():
    once, twice = (make_env("Pendulum-v1", repeat=times, time_limit=5) for times in (1, 2))
    once.reset(seed=0), twice.reset(seed=0)
    rewards = [once.step(STILL)[1] for _ in range(5)]
    steps = [twice.step(STILL) for _ in range(3)]
    assert [step[1] for step in steps] == [sum(rewards[:2]), sum(rewards[2:4]), rewards[4]]
    assert steps[-1][3] and time_limit_of(twice) == 3


def test_deepmind_control_needs_no_display(monkeypatch):
    monkeypatch.delenv("DISPLAY", raising=False)
    make = partial(make_env, "shimmy:dm_control/cartpole-swingup-v0", repeat=2, distractors=3)
    episodes = run_episodes(make, lambda _: STILL, 1)
    assert len(episodes) == episodes.time_limit == 500

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from sb3_contrib import QRDQN, TQC, CrossQ
from stable_baselines3 import DDPG, DQN, PPO, SAC, TD3
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.torch_layers import FlattenExtractor
from stable_baselines3.common.vec_env import VecNormalize

from vaml import VamlError
from vaml.dyna import callback, fitting
from vaml.dyna.callback import Dyna
from vaml.dyna.networks import input_weights
from vaml.envs import make_env


@pytest.fixture
def brief_first_fit(monkeypatch):
    monkeypatch.setattr(fitting, "_FIRST_UPDATES", 1)


class Tank(gymnasium.Env):
    """The level, near 500, moves by the action less 3, and is the reward. A lamp blinks."""

    def __init__(self, discrete=False, nested=False):
        level = spaces.Box(0, 1000, (1,), np.float64)
        self.observation_space = (
            spaces.Dict(lamp=spaces.Discrete(2), level=level) if nested else level
        )
        self.action_space = spaces.Discrete(7) if discrete else spaces.Box(2, 4, (1,))
        self.nested = nested

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.steps = self.np_random.uniform(495, 505, 1), 0
        return self.observe(), {}

    def observe(self):
        return {"lamp": self.steps % 2, "level": self.level} if self.nested else self.level

    def step(self, action):
        self.level, self.steps = self.level + action - 3, self.steps + 1
        return self.observe(), self.level.item(), False, self.steps == 10, {}


def agent_in(env, kind=SAC, device="cpu", **settings):
    policy = "MultiInputPolicy" if isinstance(env.observation_space, spaces.Dict) else "MlpPolicy"
    usual = {"learning_starts": 10, "batch_size": 16, "buffer_size": 1000, "train_freq": 5}
    settings["policy_kwargs"] = {"net_arch": [8]} | settings.get("policy_kwargs", {})
    return kind(policy, env, seed=0, device=device, **usual | settings)


def quick(**options):
    return Dyna(**{"updates": 1, "model_updates": 0.1, "rollouts": 16} | options)


def weights_of(agent):
    return torch.nn.utils.parameters_to_vector(agent.policy.parameters())


@pytest.mark.parametrize("nested", [False, True], ids=["box", "normalised dicts"])
@pytest.mark.parametrize("kind", [SAC, TD3, DDPG, DQN, TQC])
def test_agents_get_more_updates_keep_a_real_buffer_and_save(
    kind, nested, tmp_path, brief_first_fit, device
):
    env = make_vec_env(Tank, 1 + nested, env_kwargs={"discrete": kind is DQN, "nested": nested})
    env = VecNormalize(env, norm_obs_keys=["level"]) if nested else env
    agent, dyna = agent_in(env, kind, device), quick()
    buffer = agent.replay_buffer
    saving = CheckpointCallback(20, tmp_path, save_replay_buffer=True)
    agent.learn(70, [dyna, saving])
    own = 6 if nested else 12
    assert agent.logger.name_to_value["train/n_updates"] == own + (60 if nested else 50)
    assert agent.replay_buffer is buffer and buffer.size() * buffer.n_envs == 70
    levels = buffer.next_observations["level"] if nested else buffer.next_observations
    assert levels[: buffer.pos, :, 0] == pytest.approx(buffer.rewards[: buffer.pos])
    agent.save(tmp_path / "agent")
    assert torch.equal(weights_of(kind.load(tmp_path / "agent")), weights_of(agent))
    assert (dyna.world.origins.starts[:, 0] - 500).abs().max() <= 5


@pytest.mark.parametrize("settings", [{}, {"buffer_size": 100}], ids=["dict", "ring"])
def test_batches_are_in_the_units_that_the_agents_buffer_gives(settings):
    nested, batches = not settings, []
    env = make_vec_env(Tank, 3, env_kwargs={"nested": nested})
    env = VecNormalize(env, clip_reward=np.inf, norm_obs_keys=["level"] if nested else None)
    agent, dyna = agent_in(env, learning_starts=200, **settings), quick(real_share=0.5)
    agent.learn(225, dyna)
    agent.train = lambda **_: batches.append(agent.replay_buffer.sample(200, env=env))
    dyna.train(1)
    (batch,) = batches
    now, then = (
        env.unnormalize_obs({k: v.numpy() for k, v in x.items()} if nested else x.numpy())
        for x in (batch.observations, batch.next_observations)
    )
    if nested:
        assert (now["lamp"] != then["lamp"]).all()
        now, then = now["level"], then["level"]
    moved, paid = then - now - batch.actions.numpy(), env.unnormalize_reward(batch.rewards.numpy())
    assert np.abs(moved[:100]).max() < 1e-3 < np.abs(moved[100:]).mean() < 0.1
    assert np.abs(paid - then).mean() < 0.3 and not batch.dones.any()


@pytest.mark.parametrize(
    "settings",
    [
        {"use_sde": True},
        {"n_steps": 3},
        {"train_freq": (1, "episode"), "gradient_steps": -1},
        {"policy_kwargs": {"share_features_extractor": True, "net_arch": []}},
    ],
    ids=str,
)
def test_a_seed_decides_the_run_and_learning_goes_on(settings, brief_first_fit):
    def run():
        agent, dyna = agent_in(Tank(nested="n_steps" not in settings), **settings), quick()
        world = agent.learn(40, dyna) and dyna.world
        agent.learn(30, dyna, reset_num_timesteps=False)
        assert dyna.world is world and dyna.replay.real.rows > 60
        return weights_of(agent)

    assert torch.equal(run(), run())


def test_discrete_observations_reach_the_agent_as_it_stores_them(brief_first_fit):
    agent, dyna = agent_in(make_env("FrozenLake-v1"), DQN), quick()
    agent.learn(35, dyna)
    for simulated, real in zip(
        dyna.replay.sample(4)[:2], agent.replay_buffer.sample(4), strict=False
    ):
        assert (simulated.shape, simulated.dtype) == (real.shape, real.dtype)


def test_dqns_target_follows_the_further_updates(brief_first_fit, monkeypatch):
    monkeypatch.setattr(callback, "_TARGET_PERIOD", 40)
    agent, dyna = agent_in(Tank(discrete=True), DQN), quick()
    agent.learn(35, dyna)  # 25 updates
    for updates, moved in [(10, False), (5, True), (30, False)]:
        dyna.train(updates)
        assert torch.equal(agent.q_net.q_net[0].bias, agent.q_net_target.q_net[0].bias) == moved


def test_the_lasso_reaches_the_agents_weights_on_suspected_inputs(brief_first_fit):
    agent, dyna = agent_in(Tank(nested=True)), quick(sparsity=1000)
    agent.learn(35, dyna)
    dyna.world.heads.network.suspicion = torch.ones(1)
    dyna.train(1)
    used = [weights.any(1).tolist() for weights in input_weights(agent.policy)]
    assert used == [[True, True, False], *[[True, True, False, True]] * 2]  # Lamp, level, action.


class Own(ReplayBuffer):
    pass


class Extractor(FlattenExtractor):
    pass


@pytest.mark.parametrize(
    ("build", "options", "message"),
    [
        (lambda: PPO("MlpPolicy", Tank(), device="cpu"), {}, "not PPO"),
        (lambda: agent_in(Tank(), CrossQ), {}, "not CrossQ"),
        (lambda: agent_in(Tank(discrete=True), QRDQN), {}, "not QRDQN"),
        (lambda: agent_in(Tank(), replay_buffer_class=Own), {}, "would bypass"),
        (
            lambda: agent_in(
                Tank(),
                optimize_memory_usage=True,
                replay_buffer_kwargs={"handle_timeout_termination": False},
            ),
            {},
            "optimize_memory_usage",
        ),
        (
            lambda: agent_in(
                gymnasium.wrappers.TransformObservation(
                    Tank(), lambda _: np.zeros((3, 8, 8), "B"), spaces.Box(0, 255, (3, 8, 8), "B")
                )
            ),
            {},
            "pictures",
        ),
        (
            lambda: agent_in(Tank(), policy_kwargs={"features_extractor_class": Extractor}),
            {"sparsity": 1},
            "custom extractor",
        ),
        (lambda: agent_in(Tank()), {"model_updates": 0}, "trained world"),
    ],
)
def test_what_it_cannot_serve_is_refused_before_any_step(build, options, message):
    agent = build()
    with pytest.raises(VamlError, match=message):
        agent.learn(100, Dyna(**options))
    assert agent.num_timesteps == 0


@pytest.mark.slow
def test_td3_swings_up_within_1500_steps():
    settings = {"gamma": 0.98, "batch_size": 128, "policy_kwargs": {"net_arch": [64, 64]}}
    agent = TD3("MlpPolicy", make_env("Pendulum-v1"), seed=0, **settings).learn(1500, Dyna())
    assert evaluate_policy(agent, make_vec_env("Pendulum-v1", 50, 1), 50)[0] > -200

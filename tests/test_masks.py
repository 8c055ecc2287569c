"""Action masks, from the environment and the log to the agent and the learned environment."""

from pathlib import Path

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import check_env
from toys import QUICK, box, discrete

import vaml
from vaml import Codec, VamlError
from vaml.models.auxiliary import ActionMasks
from vaml.spaces.masks import encode_masks, flat_mask, nearest_allowed


class Shelf(gymnasium.Env):
    """Adds up to three items to a shelf of three, which pays. Adding too many is an error."""

    observation_space = spaces.Discrete(4)

    def __init__(self, parts=1):
        self.action_space = spaces.Discrete(4) if parts == 1 else spaces.MultiDiscrete([4, 2])

    def observe(self):
        self.stock = int(self.np_random.integers(4))
        mask = (np.arange(4) + self.stock <= 3).astype(np.int8)
        parts = (mask, np.int8([0, 1])) if self.action_space.shape else mask
        return self.stock, {"action_mask": parts}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return self.observe()

    def step(self, action):
        added, *rest = np.ravel(action)
        assert added + self.stock <= 3 and all(rest)
        observation, info = self.observe()
        return observation, float(added), False, False, info


gymnasium.register("Shelf-v0", Shelf, max_episode_steps=10)
TRAIN = f"train env.id=Shelf-v0 {QUICK} steps=60"


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize(
    "planner",
    [
        *["tabular", "fvi", "linear", "cem", "random loss=mle"],
        *["tabular planner.cvar=0.5", "fvi planner.cvar=0.5"],
    ],
)
def test_no_planner_takes_a_masked_action(planner, parts, vaml_command):
    vaml_command(TRAIN, f"steps=40 planner={planner} +env.kwargs.parts={parts} out=run")
    agent = vaml.load_agent("run")
    for only in np.eye(4, dtype=int):  # Even masks that it never met.
        agent.reset()
        action = agent.act(0, action_mask=only if parts == 1 else (only, [1, 0]))
        assert np.ravel(action).tolist() == [only.argmax(), 0][:parts]


def test_the_world_learns_the_masks_and_simulations_obey_them(vaml_command):
    vaml_command(TRAIN, "loop.updates=150 out=run")
    agent = vaml.load_agent("run")
    assert [agent.act(stock) for stock in range(4)] == [3, 2, 1, 0]
    env = vaml.ModelEnv(agent.world, branch=False)
    check_env(env, skip_render_check=True)
    for stock in range(4):
        _, info = env.reset(options={"state": stock})
        assert info["action_mask"].tolist() == [int(stock + a <= 3) for a in range(4)]
        assert env.step(3)[1] == pytest.approx(3 - stock, abs=0.3)


def test_a_masked_run_resumes_bit_for_bit(vaml_command):
    vaml_command(TRAIN, "planner=fvi out=whole")
    vaml_command(TRAIN, "planner=fvi steps=40 out=halves")
    vaml_command("train resume=true steps=60 out=halves")
    whole, halves = (Path(run, "weights.safetensors").read_bytes() for run in ("whole", "halves"))
    assert whole == halves
    episodes = vaml.read_episodes("halves/data.npz")
    assert (episodes.action_masks.sum(-1) == 4 - episodes.observations).all()


def shelf_log(invert=False):
    rng = np.random.default_rng(0)
    stock = rng.integers(4, size=200)
    log = pd.DataFrame({"episode": np.arange(200) // 10, "state": stock, "terminated": False})
    log["action"] = log["reward"] = rng.integers(4 - stock)
    return log.assign(**{f"action_mask_{a}": (stock + a <= 3) != invert for a in range(4)})


def test_a_log_carries_masks(vaml_command):
    shelf_log().to_csv("log.csv")
    vaml_command("train data=log.csv planner=tabular loop.updates=100 loop.rounds=1 out=run")
    allowed = vaml.load_world("run").allowed(torch.arange(4.0)[:, None])
    assert allowed.sum(-1).tolist() == [4, 3, 2, 1]


def test_a_log_that_breaks_its_own_masks_is_refused(tmp_path):
    shelf_log(invert=True).to_csv(tmp_path / "log.csv")
    with pytest.raises(VamlError, match="its mask forbids"):
        vaml.read_episodes(tmp_path / "log.csv").masks(discrete(4))


@pytest.mark.parametrize(("mask", "message"), [([0, 0, 0, 0], "allows none"), ([1, 1], "4 flags")])
def test_an_unusable_mask_is_refused(mask, message, vaml_command):
    vaml_command(TRAIN, "steps=20 out=run")
    with pytest.raises(VamlError, match=message):
        vaml.load_agent("run").act(0, action_mask=mask)


def test_a_logs_actions_pick_their_own_flags():
    logged = Codec(vaml.spaces.Categories([1, 3]))
    assert encode_masks([flat_mask([1, 0, 0, 1, 1])], logged).tolist() == [[False, True]]


def test_the_nearest_allowed_action_is_allowed_and_nearest():
    masks, taken = torch.rand(200, 7) < 0.4, torch.randint(7, [200, 1]).float()
    masks[:, 3] |= ~masks.any(-1)
    found = nearest_allowed(masks, taken, discrete(7))
    for mask, action, nearest in zip(masks, taken, found, strict=True):
        assert mask[int(nearest)] and abs(nearest - action) == (mask.nonzero() - action).abs().min()


def test_masks_generalise_over_continuous_states():
    learned, states = ActionMasks(box(2), discrete(3)), torch.randn(2500, 2)
    masks = torch.stack([states[:, 0] > 0, states[:, 0] <= 0, states.sum(-1) > 1], -1)
    learned.fit(states[:2000], masks[:2000], 150)
    assert (learned(states[2000:]) == masks[2000:]).float().mean() > 0.98

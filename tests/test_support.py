"""Every cell of docs/support.md, and every shipped config."""

import itertools
import json
import re
from pathlib import Path

import hydra
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import LambdaCallback
from omegaconf import OmegaConf
from torch import Tensor
from toys import ACTIONS, OBSERVATIONS, QUICK

import vaml
from vaml.cli.build import build_loop
from vaml.cli.main import config_directory
from vaml.registry import name_of

TEXT = (Path(__file__).parents[1] / "docs/support.md").read_text("utf-8")
COLUMNS = [
    ("observation", "box"),
    ("observation", "discrete"),
    ("observation", "mixed"),
    ("action", "box"),
    ("action", "discrete"),
]
TABLE = {
    choice: dict(zip(COLUMNS, (cell.strip() == "yes" for cell in cells.split("|")), strict=True))
    for choice, cells in re.findall(r"^\| `(\w+=\w+)` \|(.*)\|$", TEXT, re.MULTILINE)
}
SPACES = list(itertools.product(["box", "discrete", "mixed"], ["box", "discrete"]))


def choices(group):
    return [choice for choice in TABLE if choice.startswith(group)]


def loop_of(*overrides):
    with hydra.initialize_config_dir(str(config_directory())):
        config = hydra.compose("train", " ".join(overrides).split())
    return build_loop(OmegaConf.to_container(config, resolve=True))


def train_briefly(loop):
    """Four updates on the first round's steps, without a Trainer."""
    loop.manual_backward, loop.batch_size = Tensor.backward, 16
    loop.on_train_epoch_start()
    while not loop.finished:
        loop.training_step(0)
    for _ in range(2):  # A tabular planner has a value only once it has planned.
        loop._settle(2)


def weights_of(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


def task(observation, action):
    return f"env.id=Random-v0 +env.kwargs={{observation:{observation},action:{action}}}"


def test_the_table_lists_every_choice():
    for group in ("encoder", "model", "loss", "planner"):
        shipped = {f"{group}={path.stem}" for path in (config_directory() / group).iterdir()}
        assert set(choices(group)) == shipped - {f"{group}=auto"}


def combinations():
    """Every loss and every planner with every model, on every kind of space."""
    for model, choice, spaces in itertools.product(
        choices("model"), choices("loss") + choices("planner") + ["encoder=mlp"], SPACES
    ):
        works = all(
            TABLE[c]["observation", spaces[0]] and TABLE[c]["action", spaces[1]]
            for c in (model, choice)
        )
        works &= model == "model=exponential" or choice not in ("loss=box", "loss=outside")
        works &= (model, choice) != ("model=counts", "encoder=mlp")
        yield f"{model} {choice} {task(*spaces)}", works


@pytest.mark.parametrize(("overrides", "works"), list(combinations()))
def test_a_combination_learns_or_is_refused(overrides, works, device):
    overrides += " steps=100 model.members=2" + " features=rbf" * ("=random" in overrides)
    if not works:
        with pytest.raises(vaml.VamlError, match=r"[Uu]se (loss|model|planner)="):
            loop_of(overrides)
        return
    loop = loop_of(overrides).to(device)
    zeros = weights_of(loop.agent.world.model) == 0  # Weight decay moves all but these.
    train_briefly(loop)
    assert all(loss.isfinite() for loss in loop.losses.values())
    assert weights_of(loop.agent.world.model)[zeros].any()
    observation = loop.agent.world.observations.space.sample()
    assert loop.agent.world.actions.space.contains(loop.agent.act(observation))


@pytest.mark.parametrize("base", ["auto", "linear", "random"])
def test_a_search_wraps_any_planner(base):
    loop = loop_of(f"env.id=FrozenLake-v1 planner=cem planner.base={base} loss=mle steps=20")
    train_briefly(loop)
    assert name_of(loop.agent.planner.base)[1] == base.replace("auto", "tabular")
    assert loop.agent.act(0) in range(4)


@pytest.mark.parametrize("planner", ["fvi", "cem", "sac"])
def test_past_values_are_real_snapshots(planner):
    loop = loop_of(f"env.id=Pendulum-v1 planner={planner} loss=value_equivalence steps=20")
    train_briefly(loop)
    oldest, *_, newest = loop.objective.histories["value_equivalence"].past
    states = torch.randn(5, 3)
    assert torch.equal(newest(states), loop.agent.planner.value(states))
    assert not torch.equal(oldest(states), newest(states))


@pytest.mark.parametrize(
    ("options", "latent"),
    [("", True), ("reward=toys:reach_reward", False), ("encoder=none", False)],
)
def test_wide_observations_get_a_latent_state_unless_something_reads_them(options, latent):
    loop = loop_of("env.id=Reach-v0 env.distractors=300 steps=9", options)
    assert loop.agent.world.encoder.latent == latent


def test_a_callback_can_change_the_loss_after_the_start():
    def silence(trainer, loop, *_):
        loop.objective.terms["mle"].weight = 0.0

    loop = loop_of("env.id=Pendulum-v1 loss=mle steps=20 loop.updates=50")
    callback = LambdaCallback(on_train_batch_end=silence)
    Trainer(accelerator="cpu", barebones=True, max_epochs=-1, callbacks=callback).fit(loop)
    assert loop.agent.world.model.network.untrained


@pytest.mark.parametrize(
    ("observation", "action"), list(zip(OBSERVATIONS, itertools.cycle(ACTIONS)))
)
def test_every_space_trains_saves_and_acts(observation, action, vaml_command):
    vaml_command("train", task(observation, action), QUICK, "steps=30 out=run")
    assert json.loads(Path("run/metrics.json").read_text())["env_steps"] == 30
    assert ACTIONS[action].contains(vaml.load_agent("run").act(OBSERVATIONS[observation].sample()))


@pytest.mark.parametrize(
    "path",
    [*config_directory().glob("features/*"), *config_directory().glob("experiment/*")],
    ids=lambda path: path.stem,
)
def test_every_other_config_builds(path, vaml_command):
    overrides = f"{path.parent.name}={path.stem} steps=10 "
    if path.stem == "learned":
        vaml_command("returns env.id=FrozenLake-v1 episodes=30 out=cells")
        overrides += "features.run=cells "
    overrides += "env.id=" + (
        "FrozenLake-v1" if path.stem in ("aggregation", "learned") else "Pendulum-v1"
    )
    loop = loop_of(overrides)
    train_briefly(loop)
    assert loop.losses and all(loss.isfinite() for loss in loop.losses.values())

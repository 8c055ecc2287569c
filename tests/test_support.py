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
    with hydra.initialize_config_dir(str(config_directory()), version_base="1.3"):
        config = hydra.compose("train", " ".join(overrides).split())
    return build_loop(OmegaConf.to_container(config, resolve=True))


def train_briefly(loop, tape):
    """Six updates, without a Trainer."""
    loop.manual_backward, loop.batch_size = Tensor.backward, 16
    loop.on_train_epoch_start()
    if not tape:
        loop._next_update = loop._update
    loop._updates = 30
    for share in (4, 5):
        loop.training_step(share)
        loop.agent.planner.finish(loop.agent.world)


def weights_of(module):
    return torch.nn.utils.parameters_to_vector(module.parameters())


def task(observation, action):
    return f"env.id=Random-v0 +env.kwargs={{observation:{observation},action:{action}}}"


def test_the_table_lists_every_choice():
    for group in ("model", "loss", "planner"):
        shipped = {f"{group}={path.stem}" for path in (config_directory() / group).iterdir()}
        assert set(choices(group)) == shipped - {f"{group}=auto"}


def combinations():
    """Every loss and every planner with every model, on every kind of space."""
    for model, choice, spaces in itertools.product(
        choices("model"), choices("loss") + choices("planner"), SPACES
    ):
        works = all(
            TABLE[c]["observation", spaces[0]] and TABLE[c]["action", spaces[1]]
            for c in (model, choice)
        )
        works &= model == "model=exponential" or choice not in ("loss=box", "loss=outside")
        yield f"{model} {choice} {task(*spaces)}", works


@pytest.mark.parametrize(("overrides", "works"), list(combinations()))
def test_a_combination_learns_or_is_refused(overrides, works):
    overrides += " steps=100 model.members=2" + " features=rbf" * ("=random" in overrides)
    if not works:
        with pytest.raises(vaml.VamlError, match=r"[Uu]se (loss|planner)="):
            loop_of(overrides)
        return
    loop, untaped = loop_of(overrides), loop_of(overrides)
    untrained = weights_of(loop.agent.world.model)
    train_briefly(loop, tape=True), train_briefly(untaped, tape=False)
    assert all(loss.isfinite() for loss in loop.losses.values())
    assert (untrained != weights_of(loop.agent.world.model)).any()
    assert torch.equal(weights_of(loop), weights_of(untaped))
    assert loop.agent.world.actions.space.contains(
        loop.agent.act(loop.agent.world.states.space.sample())
    )


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1", "FrozenLake-v1"])
def test_the_default_update_runs_from_a_tape(env):
    loop = loop_of(f"env.id={env} steps=20 loop.updates=10")
    Trainer(accelerator="cpu", barebones=True, max_epochs=-1).fit(loop)
    assert loop._next_update.repeats


def test_a_callback_can_change_the_loss_in_mid_round():
    def silence(trainer, loop, *_):
        loop.objective.terms["mle"].weight = 0.0

    loop = loop_of("env.id=Pendulum-v1 loss=mle steps=20 loop.updates=50")
    callback = LambdaCallback(on_train_batch_end=silence)
    Trainer(accelerator="cpu", barebones=True, max_epochs=-1, callbacks=callback).fit(loop)
    assert not loop.agent.world.model.network.last.grad.any()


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
    loop.on_train_epoch_start()
    assert loop.objective(loop.agent.world, loop.collected)[0].isfinite()

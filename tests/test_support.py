"""Every cell of docs/support.md, and every shipped config."""

import itertools
import json
import re
from pathlib import Path

import hydra
import pytest
from omegaconf import OmegaConf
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
    loop = loop_of(overrides)
    loop.manual_backward = lambda loss: loss.backward()
    before = [weights.clone() for weights in loop.agent.world.model.parameters()]
    loop.on_train_epoch_start()
    for _ in range(3):
        losses = loop._update()
        loop.agent.planner.finish(loop.agent.world)
    assert all(loss.isfinite() for loss in losses.values())
    assert any(
        (a != b).any() for a, b in zip(before, loop.agent.world.model.parameters(), strict=True)
    )
    assert loop.agent.world.actions.space.contains(
        loop.agent.act(loop.agent.world.states.space.sample())
    )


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

"""Run folders, and the configs stored in them. A stored config is plain data, never resolved."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

import vaml
from vaml.cli.options import Config, among
from vaml.errors import VamlError
from vaml.folders import LOCK, check_free, check_replaceable, held

if TYPE_CHECKING:  # Importing torch can wait until the folder is claimed.
    from vaml.agent import Agent
    from vaml.data import Episodes
    from vaml.spaces import Codec

CONFIG = "config.yaml"
READING = ("columns", "types", "encoding", "sep", "decimal", "thousands", "sheet")


@contextmanager
def claimed(out: Path, config: Config, results: Iterable[str], resumes: bool) -> Iterator[None]:
    """Hold a folder for a new run with these files.

    An error before any is written gives the folder up. So does a signal, unless the run `resumes`.
    """
    names = (CONFIG, *results)
    check_free(out, names)
    with held(out):
        check_free(out, names)  # Another process may have come first.
        before = {*out.iterdir(), out / CONFIG}
        try:
            (out / CONFIG).write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
            yield
        except BaseException as error:
            if (isinstance(error, Exception) or not resumes) and before.issuperset(out.iterdir()):
                with suppress(OSError):
                    (out / CONFIG).unlink()
                    (out / LOCK).unlink(missing_ok=True)
                    out.rmdir()
            raise


def check_results(table: Path, mark: bytes, figure: Path) -> None:
    """A table and its figure replace only an earlier pair, which `mark` identifies."""
    kind = "an earlier result of this command"
    check_replaceable(table, kind, lambda old: mark in old.read_bytes())
    check_replaceable(
        figure, kind, lambda old: table.exists() and b"Matplotlib" in old.read_bytes()
    )


def read_config(run: str | Path) -> Config:
    """A training run's options. The trainer's come last, so a file without them was cut."""
    path = Path(run, CONFIG)
    if not path.is_file():
        raise VamlError(f"{run} holds no run: there is no {CONFIG}. Check the path.")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError:
        config = None
    match config:
        case {"env": dict(), "model": dict(), "loss": dict(), "trainer": dict()}:
            return config
        case {"env": dict(), "loss": list()}:  # A model-free baseline's.
            return config
    raise VamlError(
        f"{path} is damaged, or is not the config of a training run. Check the path, or restore "
        "the file from a copy."
    )


def saved_codecs(run: Path) -> tuple[Codec, Codec]:
    """Those of a saved world's observations and actions. Format 1 kept their labels apart."""
    from vaml.spaces import Codec, Labels
    from vaml.storage import saved_spaces

    labels = read_config(run).get("labels", {}) if (run / CONFIG).exists() else {}
    observations, actions = (
        Codec(Labels(labels[name]) if labels.get(name) else space)
        for name, space in zip(("states", "actions"), saved_spaces(run), strict=True)
    )
    return observations, actions


def reading_of(stored: Config, config: Config, given: set[str]) -> Config:
    """The options that read a run's log: the run's own, except for those that are given."""
    options = {
        name: (config if among(given, [name]) else stored).get(name) for name in ("data", *READING)
    }
    path = Path(str(options["data"])).expanduser()
    if "data" not in given and path.suffix and not path.exists():
        raise VamlError(f"The run learned from {path}, which is not there now. Give data=FILE.")
    return options


def take_over(agent: Agent, start: str) -> None:
    """Give a new agent all that a saved one has learned."""
    saved = vaml.load_agent(start, reward=agent.world.reward)
    for name in ("observations", "actions"):
        old, new = getattr(saved.world, name), getattr(agent.world, name)
        alike = (old.size, old.categories) == (new.size, new.categories)
        if not alike or (old.finite and old.space != new.space):
            raise VamlError(
                f"The {name} of {start} are {old.space}, and the environment's {new.space}. "
                "Train on the log again with env.id=, which gives it the environment's spaces."
            )
    try:
        agent.load_state_dict(saved.state_dict())
    except RuntimeError as error:
        raise VamlError(f"{start} comes from an earlier vaml. Train on the log again.") from error


def read_data(config: Config) -> Episodes:
    """The episodes of `data=`, read with the command's options. Prints what was found in them."""
    from vaml.data.summary import printable, summarise

    options = {name: config.get(name) for name in READING}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        episodes = vaml.read_episodes(str(config["data"]), **options)
    print(f"Read {config['data']}: {summarise(episodes)}")
    for note in notes:
        print(f"  note: {printable(str(note.message))}")
    return episodes

"""Run folders, and the configs stored in them. A stored config is plain data, never resolved."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

import vaml
from vaml.cli.options import Config
from vaml.errors import VamlError

if TYPE_CHECKING:  # Importing torch can wait until the folder is claimed.
    from vaml.data import Episodes

CONFIG = "config.yaml"
READING = ("columns", "types", "encoding", "sep", "decimal", "thousands", "sheet")


def claim_folder(out: str | Path, config: Config) -> Path:
    """Make `out` a new run's folder by storing its config. Never takes over another run's."""
    out = Path(str(out))
    taken = VamlError(
        f"{out} already holds a run. Choose another out=, or continue training with resume=true."
    )
    if (out / "config.json").exists():
        raise taken
    try:
        out.mkdir(parents=True, exist_ok=True)
        with (out / CONFIG).open("x", encoding="utf-8") as file:  # Exclusive, even in a race.
            file.write(yaml.safe_dump(config, sort_keys=False))
    except OSError as error:
        if isinstance(error, FileExistsError) and out.is_dir():
            raise taken from None
        with suppress(OSError):
            (out / CONFIG).unlink()
        raise VamlError(f"Cannot write to {out}: {error.strerror}. Choose another out=.") from error
    return out


@contextmanager
def claimed(out: str | Path, config: Config) -> Iterator[Path]:
    """Claim a folder, and give it up again if an error leaves nothing else in it."""
    folder = claim_folder(out, config)
    before = set(folder.iterdir())
    try:
        yield folder
    except Exception:
        if set(folder.iterdir()) == before:
            (folder / CONFIG).unlink()
            with suppress(OSError):
                folder.rmdir()
        raise


def read_config(run: str | Path) -> Config:
    path = Path(str(run), CONFIG)
    if not path.is_file():
        raise VamlError(f"{run} holds no run: there is no {CONFIG}. Check the path.")
    try:
        config = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise VamlError(f"{path} is damaged ({error}). Restore it from a copy.") from error
    if not isinstance(config, dict):
        raise VamlError(f"{path} is damaged: it holds no options. Restore it from a copy.")
    return config


def stored_env(run: str | Path, given_id: str | None = None) -> Config:
    """The arguments of `make_env` for a run. An id that imports a module must be given again."""
    env = read_config(run).get("env") or {}
    stored_id = env.get("id")
    if given_id is None and stored_id is None:
        raise VamlError(f"{run} was trained without an environment. Give one with env.id=…")
    if given_id is None and ":" in str(stored_id):
        raise VamlError(
            f"{run} used an environment from your own module, and a stored run may not import "
            f"code. If you trust it, give it again: env.id={stored_id}"
        )
    return env | {"id": given_id or stored_id}


def read_data(config: Config, allow_labels: bool = True) -> "Episodes":
    """The episodes of `data=`, read with the command's options. Prints what was found in them."""
    from vaml.data.summary import printable, summarise

    options = {name: config.get(name) for name in READING}
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as notes:
        episodes = vaml.read_episodes(str(config["data"]), **options)
    print(f"Read {config['data']}: {summarise(episodes)}")
    for note in notes:
        print(f"  note: {printable(str(note.message))}")
    if not allow_labels and (episodes.labels or episodes.action_labels):
        raise VamlError(
            f"{config['data']} names its states or actions in text, which cannot be matched to "
            "an environment's numbers. Use those numbers in the file."
        )
    return episodes

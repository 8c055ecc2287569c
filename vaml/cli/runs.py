"""Run folders, and the configs stored in them. A stored config is plain data, never resolved."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml

from vaml.errors import VamlError

Config = dict[str, Any]
CONFIG = "config.yaml"


def claim_folder(out: str | Path, config: Config) -> Path:
    """Make `out` a new run's folder by storing its config. Never takes over another run's."""
    out = Path(str(out))
    taken = VamlError(
        f"{out} already holds a run. Choose another out=, or continue training with resume=true."
    )
    if (out / "config.json").exists():
        raise taken
    draft = out / f".{CONFIG}.{os.getpid()}"
    try:
        out.mkdir(parents=True, exist_ok=True)
        draft.write_text(yaml.safe_dump(config, sort_keys=False), "utf-8")
        (out / CONFIG).hardlink_to(draft)  # Whole and exclusive, even if two runs race.
    except OSError as error:
        if (out / CONFIG).exists():
            raise taken from None
        raise VamlError(f"Cannot write to {out}: {error.strerror}. Choose another out=.") from error
    finally:
        with suppress(OSError):
            draft.unlink()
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


def flatten(config: Config, prefix: str = "") -> Config:
    """Nested options under dotted names."""
    flat = {}
    for key, value in config.items():
        nested = isinstance(value, dict) and value
        flat |= flatten(value, f"{prefix}{key}.") if nested else {f"{prefix}{key}": value}
    return flat

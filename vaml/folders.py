"""Who may write where: one process in a run's folder, and nobody over another's file."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from vaml.errors import VamlError

LOCK = ".vaml.lock"
MODEL_FILES = ("config.json", "weights.safetensors")
RUN_FILES = (
    *MODEL_FILES,
    *("checkpoint.pt", "data.npz", f"data-{'[0-9]' * 12}.npz"),
    *("metrics.json", "curve.png", "diagnostics.png", "saliency.png"),
)


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """Keep other processes out of a folder. The system lets go if this one dies."""
    lock = FileLock(folder / LOCK, timeout=1, is_singleton=True)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        acquired = lock.acquire()
    except Timeout:
        raise VamlError(f"Another process is using {folder}. Wait for it, or stop it.") from None
    except OSError as error:
        raise VamlError(f"Cannot write to {folder}: {error.strerror}. Choose another.") from error
    with acquired:
        yield


def check_free(folder: Path, patterns: Iterable[str]) -> None:
    """Refuse a folder in which a new run would replace something."""
    if taken := [path.name for pattern in patterns for path in folder.glob(pattern)]:
        raise VamlError(
            f"{folder} already holds a run, or a file of the same name as a run's ({taken[0]}). "
            "Choose another folder, or continue training with resume=true."
        )


def check_replaceable(path: Path, kind: str, is_kind: Callable[[Path], object]) -> None:
    """Refuse to replace a file, unless it is an earlier result of the same kind."""
    with suppress(Exception):  # What cannot be read as that kind is not of it.
        if not path.exists() or is_kind(path):
            return
    raise VamlError(f"{path} exists, and is not {kind}. Move it, or choose another place.")

"""The file that a run resumes from."""

import io
import pickle
import zipfile
from pathlib import Path

import torch

from vaml.errors import VamlError
from vaml.storage import write_atomically
from vaml.training.loop import Loop

FORMAT = 1
CHECKPOINT = "checkpoint.pt"


def save_checkpoint(loop: Loop, directory: Path) -> None:
    """Weights, optimiser, real steps and the round's number, which fixes the random state."""
    state = {"format": FORMAT, "loop": loop.state_dict(), "optimizer": loop.optimizer.state_dict()}
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an error of its own.
    torch.save(state | {"offline": _fingerprint(loop)}, buffer)
    with write_atomically(directory / CHECKPOINT) as file:
        file.write(buffer.getbuffer())


def load_checkpoint(loop: Loop, directory: Path) -> None:
    path = directory / CHECKPOINT
    try:
        with zipfile.ZipFile(path) as archive:
            if broken := archive.testzip():
                raise ValueError(f"{broken} fails its checksum")
        state = torch.load(path, "cpu", weights_only=True)
        if state["format"] > FORMAT:
            raise VamlError(f"{path} comes from a newer vaml (format {state['format']}). Upgrade.")
        if state["offline"] != _fingerprint(loop):
            raise VamlError("The offline data is not what this run began with. Restore the file.")
        loop.load_state_dict(state["loop"])
        loop.optimizer.load_state_dict(state["optimizer"])
    except VamlError:
        raise
    except pickle.UnpicklingError as error:
        raise VamlError(f"{path} holds more than tensors, so it was not opened.") from error
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise VamlError(
            f"{path} is damaged ({error}). Restore it, or start a new run from this one's steps "
            f"with data={directory / 'data.npz'}."
        ) from error


def _fingerprint(loop: Loop) -> list[float]:
    if loop.offline is None:
        return []
    return [
        float(column[:: 1 + len(column) // 1000].double().numpy().sum()) for column in loop.offline
    ]

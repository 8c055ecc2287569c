"""The file that a run resumes from."""

import hashlib
import io
import pickle
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from vaml.agent import load_agent
from vaml.data import Transitions
from vaml.data.formats.parts import DATA
from vaml.envs.play import rows_of
from vaml.errors import VamlError
from vaml.migrations import migrate_loop
from vaml.storage import FORMAT, is_whole, write_atomically
from vaml.training.journal import Journal
from vaml.training.loop import Loop

CHECKPOINT = "checkpoint.pt"


def save_checkpoint(loop: Loop, directory: Path) -> None:
    """Weights, optimisers, and the numbers of round and step, which fix the random state."""
    optimizers = [optimizer.state_dict() for optimizer in loop.update.optimizers]
    state = {"format": FORMAT, "loop": loop.state_dict(), "optimizers": optimizers}
    buffer = io.BytesIO()  # torch.save would hide a full disk behind an error of its own.
    torch.save(state | {"offline": _fingerprint(loop)}, buffer)
    with write_atomically(directory / CHECKPOINT) as file:
        file.write(buffer.getbuffer())


def restore(loop: Loop, journal: Journal) -> None:
    """Bring a new loop to its folder's checkpoint, with any later steps as its backlog."""
    if (journal.folder / CHECKPOINT).exists():
        _load_checkpoint(loop, journal.folder)
    done, goal = (loop.env_steps, loop.steps) if loop.steps else (loop.round, loop.rounds)
    if done > goal:
        option = "steps" if loop.steps else "loop.rounds"
        raise VamlError(f"{journal.folder} is already at {option}={done}. Give at least that.")
    for episodes in journal.read() if loop.steps else []:
        learned = min(max(loop.env_steps - journal.steps + len(episodes), 0), len(episodes))
        masks = episodes.masks(loop.agent.world.actions)
        loop.experience.masks.add(len(loop.replay), None if masks is None else masks[:learned])
        loop.replay.add_episodes(episodes, learned)
        loop.collector.backlog.extend(rows_of(episodes, learned))
    if journal.steps < loop.env_steps:
        raise VamlError(
            f"{journal.folder / DATA} holds {journal.steps} steps, but the run has taken "
            f"{loop.env_steps}. Restore the file."
        )


def _load_checkpoint(loop: Loop, directory: Path) -> None:
    path = directory / CHECKPOINT
    try:
        with zipfile.ZipFile(path) as archive:
            if broken := archive.testzip():
                raise ValueError(f"{broken} fails its checksum")
        state = torch.load(path, "cpu", weights_only=True)
        if state["format"] > FORMAT:
            raise VamlError(f"{path} comes from a newer vaml (format {state['format']}). Upgrade.")
        if state["offline"] not in (_fingerprint(loop), *_sums(loop)):
            raise VamlError(
                f"The data is not what {directory} began with. Restore it, or start a new run."
            )
        if state["format"] == 1:
            return _restart(loop, state["loop"]["_extra_state"], directory)
        migrate_loop(state["format"], state["loop"])
        loop.load_state_dict(state["loop"])
        for optimizer, stored in zip(loop.update.optimizers, state["optimizers"], strict=True):
            optimizer.load_state_dict(stored)
    except VamlError:
        raise
    except pickle.UnpicklingError as error:
        raise VamlError(f"{path} holds more than tensors, so it was not opened.") from error
    except (zipfile.BadZipFile, ValueError, LookupError, TypeError, RuntimeError) as error:
        raise VamlError(
            f"{path} is damaged ({error}). Restore it, or start a new run from this one's steps "
            f"with data={directory / DATA}."
        ) from error


def _restart(loop: Loop, stored: dict[str, Any], directory: Path) -> None:
    """Format 1 had another planner, so a run with more to do first learns its steps again."""
    loop.curve = stored["curve"]
    taken = len(stored["collected"][0]) if stored["collected"] else 0
    finished = taken >= loop.steps if loop.steps else stored["round"] >= loop.rounds
    if finished and is_whole(directory):
        loop.round, loop.collector.steps = stored["round"], taken
        loop.agent = load_agent(directory, reward=loop.agent.world.reward)


def _fingerprint(loop: Loop) -> str:
    digest = hashlib.sha256()
    for column in [*(loop.offline or ()), *(loop.held_out or ())]:
        digest.update(column.cpu().contiguous().numpy())
    return digest.hexdigest()


def _sums(loop: Loop) -> Iterator[list[float]]:
    """What format 1 may have kept in place of a fingerprint: sums over its training rows."""
    parts = [loop.offline or ()]
    if loop.offline and loop.held_out:  # It held out whole episodes, however uneven.
        data = Transitions(*map(torch.cat, zip(loop.offline, loop.held_out, strict=True)))
        parts.append(data.take(~data.spaced_episodes(0.1)))
    for part in parts:
        yield [float(x[:: 1 + len(x) // 1000].double().numpy().sum()) for x in part]

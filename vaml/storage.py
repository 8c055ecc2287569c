"""Saved models: `weights.safetensors` beside a versioned `config.json`."""

import json
import os
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.torch
import torch
from gymnasium import Space
from torch import Tensor, nn

from vaml import registry
from vaml.errors import VamlError
from vaml.folders import MODEL_FILES, check_replaceable
from vaml.migrations import migrate
from vaml.spaces import Codec, build_space, describe_space

FORMAT = 5
CONFIG, WEIGHTS = MODEL_FILES
_CHECKSUM = "checksum"


@contextmanager
def write_atomically(path: str | Path) -> Iterator[IO[bytes]]:
    """A binary file that replaces `path` only once it is whole."""
    path = Path(path)
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise VamlError(
            f"Cannot write {path}: {error.strerror}. Any earlier version is intact; "
            "free some space or choose a writable folder."
        ) from error


def write_json(path: str | Path, value: Any) -> None:
    with write_atomically(path) as file:
        file.write(json.dumps(value, indent=1).encode())


def save(directory: str | Path, **modules: nn.Module) -> None:
    """Store registered modules. They replace only a model of the same parts."""
    kind = f"part of a model saved with just these parts: {', '.join(modules)}"

    def same_modules(path: Path) -> bool:
        return json.loads(path.read_bytes())["modules"].keys() == modules.keys()

    def same_weights(path: Path) -> bool:
        with safetensors.safe_open(path, "pt") as file:
            owners = {re.split("[./]", key)[0] for key in file.keys()}  # noqa: SIM118
        return {_CHECKSUM} <= owners <= {_CHECKSUM, *modules}

    check_replaceable(Path(directory, CONFIG), kind, same_modules)
    check_replaceable(Path(directory, WEIGHTS), kind, same_weights)
    write(directory, **modules)


def write(directory: str | Path, **modules: nn.Module) -> None:
    """Store each module's constructor arguments and state, whatever the folder held."""
    tensors: dict[str, Tensor] = {}
    described = {name: _describe(module, name, tensors) for name, module in modules.items()}
    for name, module in modules.items():
        tensors |= module.state_dict(prefix=f"{name}.")
    tensors = {key: value.detach().cpu().contiguous().clone() for key, value in tensors.items()}
    tensors[_CHECKSUM] = _checksum(tensors)
    with write_atomically(Path(directory, WEIGHTS)) as file:
        file.write(safetensors.torch.save(tensors))
    write_json(Path(directory, CONFIG), {"format": FORMAT, "modules": described})


def load(directory: str | Path, name: str, **given: Any) -> Any:
    """Rebuild one stored module on the CPU. `given` supplies the functions that it was given."""
    with _opened(directory) as config:
        if name not in config["modules"]:
            raise VamlError(f"{directory} holds no {name}, only: {', '.join(config['modules'])}.")
        tensors, prefix = _tensors(directory), f"{name}."
        state = {
            key.removeprefix(prefix): x for key, x in tensors.items() if key.startswith(prefix)
        }
        migrate(config["format"], config["modules"][name], state)
        with torch.random.fork_rng(devices=[]):  # Constructors draw initial weights.
            module = _build(config["modules"][name], tensors, given)
        module.load_state_dict(state)
    return module


def module_names(directory: str | Path) -> list[str]:
    with _opened(directory) as config:
        return list(config["modules"])


def saved_spaces(directory: str | Path) -> tuple[Space, Space]:
    """The observation and action spaces of a saved world, without its weights or its code."""
    with _opened(directory) as config:
        world = config["modules"]["world"]["arguments"]
        found = [
            build_space(value["space"])
            for part in filter(None, [world.get("encoder"), world["model"]])
            for value in part["arguments"].values()
            if isinstance(value, dict) and "space" in value
        ]
        return found[0], found[-1]


def is_whole(directory: str | Path) -> bool:
    """Whether a folder holds an undamaged model."""
    try:
        with _opened(directory):
            _tensors(directory)
    except VamlError:
        return False
    return True


@contextmanager
def _opened(directory: str | Path) -> Iterator[dict[str, Any]]:
    """A saved model's config. Whatever goes wrong in using it counts as damage."""
    if not Path(directory, CONFIG).is_file():
        raise VamlError(f"{directory} holds no saved model: there is no {CONFIG}.")
    try:
        config = json.loads(Path(directory, CONFIG).read_bytes())
        if config["format"] > FORMAT:
            raise VamlError(
                f"{directory} was saved in format {config['format']}, and this vaml reads up to "
                f"{FORMAT}. Upgrade vaml."
            )
        yield config
    except VamlError:
        raise
    except (
        OSError,
        ValueError,
        LookupError,
        TypeError,
        RuntimeError,
        safetensors.SafetensorError,
    ) as error:
        raise VamlError(
            f"The model in {directory} is damaged ({error}). Restore {CONFIG} and {WEIGHTS} from a "
            "copy or, if they are a run's, remove them and resume the run."
        ) from error


def _tensors(directory: str | Path) -> dict[str, Tensor]:
    tensors = safetensors.torch.load(Path(directory, WEIGHTS).read_bytes())
    if tensors.pop(_CHECKSUM) != _checksum(tensors):
        raise ValueError("the weights fail their checksum")
    return tensors


def _describe(value: Any, path: str, tensors: dict[str, Tensor]) -> Any:
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [_describe(item, f"{path}/{place}", tensors) for place, item in enumerate(value)]
    if isinstance(value, Codec):
        return {"space": describe_space(value.space)}
    if isinstance(value, Tensor | np.ndarray):
        tensors[path] = torch.as_tensor(value)
        return {"tensor": path}
    if entry := registry.name_of(value):
        arguments = {
            key: _describe(argument, f"{path}/{key}", tensors)
            for key, argument in value.arguments.items()
        }
        return {"kind": entry[0], "name": entry[1], "arguments": arguments}
    if callable(value):
        return {"given": path.rpartition("/")[2]}
    raise VamlError(f"Cannot save {path}: a {type(value).__name__} is not a plain value or tensor.")


def _build(description: Any, tensors: dict[str, Tensor], given: dict[str, Any]) -> Any:
    match description:
        case list():
            return [_build(item, tensors, given) for item in description]
        case {"space": space}:
            return Codec(build_space(space))
        case {"tensor": key}:
            return tensors[key]
        case {"kind": kind, "name": name, "arguments": arguments}:
            built = {key: _build(value, tensors, given) for key, value in arguments.items()}
            return registry.lookup(kind, name)(**built)
        case {"given": key} if given.get(key) is None:
            raise VamlError(
                f"This model uses your own {key}, and saved models hold no code. Give it again: "
                f"load_world(folder, {key}=my_{key}), likewise load_agent, "
                f"or {key}=my_module:my_{key} on the command line."
            )
        case {"given": key}:
            return given[key]
    return description


def _checksum(tensors: dict[str, Tensor]) -> Tensor:
    checksum = 0
    for key in sorted(tensors):
        checksum = zlib.crc32(tensors[key].reshape(-1).view(torch.uint8).numpy().data, checksum)
    return torch.tensor(checksum)

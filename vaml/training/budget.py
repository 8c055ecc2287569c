"""Refusing a run that cannot fit in memory, before it starts."""

from contextlib import suppress
from pathlib import Path

import psutil
from torch import nn

from vaml.data import Replay
from vaml.errors import VamlError

_WEIGHT_COPIES = 8  # With gradients, Adam's two averages, the best agent and a checkpoint.
_BATCH_COPIES = 12  # Frames, windows and their activations.
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")


def reserve_memory(replay: Replay, steps: int, agent: nn.Module, batch_size: int) -> None:
    """Make room in the replay for so many steps, if they fit beside the networks and a batch."""
    weights = sum(parameter.nbytes for parameter in agent.parameters())
    needs = {
        f"a replay of {steps:,} steps. Use fewer steps, a lower env.pixels, or env.grey=true": (
            steps * replay.bytes_per_step
        ),
        "the networks. Lower a width, model.members or encoder.channels": _WEIGHT_COPIES * weights,
        "a batch. Lower loop.batch_size, env.history or env.pixels": (
            _BATCH_COPIES * 4 * batch_size * replay.window.codec.size
        ),
    }
    total, (reason, most) = sum(needs.values()), max(needs.items(), key=lambda need: need[1])
    with suppress(RuntimeError):  # Which a limit on the address space raises.
        if total <= free_memory():
            return replay.reserve(steps)
    raise VamlError(
        f"This run needs {total / 1e9:,.1f} GB of memory, more than it can get, with "
        f"{most / 1e9:,.1f} GB for {reason}."
    )


def free_memory() -> int:
    limit = _CONTAINER_LIMIT.read_text().strip() if _CONTAINER_LIMIT.exists() else ""
    available = psutil.virtual_memory().available
    return min(available, int(limit)) if limit.isdigit() else available

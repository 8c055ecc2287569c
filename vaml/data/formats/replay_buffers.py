"""Episodes from a Stable-Baselines3 replay buffer."""

from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from vaml.data.arrays import Batch, map_arrays
from vaml.data.episodes import Episodes
from vaml.errors import VamlError


def from_replay_buffer(
    buffer: Any,
    *,
    scaled_actions: bool | None = None,
    dones: Literal["terminated", "truncated"] | None = None,
) -> Episodes:
    """A copy of a `ReplayBuffer` or `DictReplayBuffer`: each environment in turn, oldest first.

    `scaled_actions` says whether Box actions are stored in [-1, 1], as SAC, TD3 and DDPG store
    them. `dones` says what episode ends mean in a buffer that does not record timeouts. Each is
    needed only where the buffer leaves it open.
    """
    if not hasattr(buffer, "timeouts"):
        raise VamlError(f"Expected a model's replay_buffer, got a {type(buffer).__name__}.")
    size = buffer.buffer_size
    rows = (buffer.pos + np.arange(size)) % size if buffer.full else np.arange(buffer.pos)
    if buffer.full and buffer.optimize_memory_usage:
        rows = rows[1:]  # The newest successor has overwritten the oldest observation.

    def gather(batch: Batch, rows: np.ndarray = rows) -> Batch:
        return map_arrays(lambda array: np.concatenate(array[rows].swapaxes(0, 1)), batch)

    done = gather(buffer.dones) > 0
    if buffer.handle_timeout_termination or not done.any():
        terminated = done & (gather(buffer.timeouts) == 0)
    elif dones in ("terminated", "truncated"):
        terminated = done & (dones == "terminated")
    else:
        raise VamlError(
            "This buffer has handle_timeout_termination=False, so it cannot tell a time limit "
            "from a terminal state. Pass dones='terminated' or dones='truncated'."
        )
    newest = np.tile(rows == rows[-1:], buffer.n_envs)
    if buffer.optimize_memory_usage:  # A reset overwrites an episode's last successor.
        successors, has_next = gather(buffer.observations, (rows + 1) % size), ~done
    else:
        successors, has_next = gather(buffer.next_observations), np.ones_like(done)
    return Episodes(
        gather(buffer.observations),
        _unscale(gather(buffer.actions), buffer.action_space, scaled_actions),
        gather(buffer.rewards),
        successors,
        terminated,
        (done | newest) & ~terminated,
        has_next,
        observation_space=buffer.observation_space,
        action_space=buffer.action_space,
    ).linked()


def _unscale(actions: np.ndarray, space: spaces.Space, scaled: bool | None) -> np.ndarray:
    """Flat actions `[N, A]` in the environment's units."""
    if not isinstance(space, spaces.Box) or not space.is_bounded() or not len(actions):
        return actions
    low, high = space.low.ravel(), space.high.ravel()
    if (low == -1).all() and (high == 1).all():
        return actions
    if scaled is None:
        scaled = bool((np.abs(actions) <= 1 + 1e-5).all())
        if scaled and ((low - 1e-5 <= actions) & (actions <= high + 1e-5)).all():
            raise VamlError(
                f"These actions fit both [-1, 1] and {space}. Pass scaled_actions=True if SAC, "
                "TD3 or DDPG filled the buffer, or False if it holds the environment's own actions."
            )
    return (low + (actions + 1) / 2 * (high - low)).clip(low, high) if scaled else actions

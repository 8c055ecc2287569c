"""Logged experience, in the environment's own terms."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from gymnasium import Space

from vaml.data import arrays
from vaml.data.arrays import Batch
from vaml.data.continuity import same_rows
from vaml.data.formats.npz import write_npz
from vaml.data.layout import conform, infer_space, with_text
from vaml.data.masks import join_masks
from vaml.data.transitions import Transitions
from vaml.errors import VamlError
from vaml.spaces import Codec, Labels, has_labels
from vaml.spaces.masks import encode_masks, permits

_NESTED = ("observations", "actions", "next_observations")
_FLAT = ("rewards", "terminated", "truncated", "has_next", "action_masks")


@dataclass(frozen=True, eq=False)
class Episodes:
    """N steps, with episodes contiguous and in order. Each episode's last row has an end flag."""

    observations: Batch  # [N] int64 if discrete, else [N, ...]; a dict or tuple for such spaces
    actions: Batch | None  # Likewise; return estimation needs none.
    rewards: np.ndarray  # [N] float64
    next_observations: Batch  # Repeats the observation where `has_next` is false.
    terminated: np.ndarray  # [N] bool
    truncated: np.ndarray  # [N] bool; also set where the data just stops.
    has_next: np.ndarray = None  # type: ignore[assignment]  # [N] bool; by default all true
    labels: tuple[str, ...] | None = None  # The names of text states, which observations index.
    observation_space: Space | None = None
    action_space: Space | None = None
    time_limit: int | None = None
    action_labels: tuple[str, ...] | None = None
    has_rewards: bool = True  # If not, none were logged, and `rewards` holds zeros.
    state_names: tuple[str, ...] | None = None  # The file's names for the state's columns.
    action_names: tuple[str, ...] | None = None
    action_masks: np.ndarray | None = None  # [N, M] bool; a row of no flags is a step without one.

    def __post_init__(self) -> None:
        steps = {
            name: arrays.map_arrays(np.asarray, batch) if name in _NESTED else np.asarray(batch)
            for name, batch in self._steps.items()
            if batch is not None
        }
        arrays.check_rows(steps)
        steps["rewards"] = arrays.as_scalars("rewards", steps["rewards"]).astype(np.float64)
        if self.has_next is None:
            steps["has_next"] = np.ones(len(steps["rewards"]), bool)
        for name in ("terminated", "truncated", "has_next"):
            steps[name] = arrays.as_flags(name, steps[name])
        steps["truncated"][-1] |= ~steps["terminated"][-1]

        steps["actions"] = _standardise(steps.get("actions"), self.action_space)
        now = _standardise(steps["observations"], self.observation_space)
        then = _standardise(steps["next_observations"], self.observation_space)
        shapes = [arrays.map_arrays(np.shape, batch) for batch in (now, then)]
        if shapes[0] != shapes[1]:
            raise VamlError(
                f"'observations' has shape {shapes[0]} and 'next_observations' {shapes[1]}. "
                "Log both the same way."
            )
        steps["observations"] = now
        steps["next_observations"] = arrays.where(steps["has_next"], then, now)
        arrays.check_finite(steps)
        for name, batch in steps.items():
            object.__setattr__(self, name, batch)

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def ends(self) -> np.ndarray:
        """Whether each row is its episode's last, `[N]`."""
        return self.terminated | self.truncated

    def returns(self) -> np.ndarray:
        """The undiscounted return of each episode."""
        return np.add.reduceat(self.rewards, np.flatnonzero(np.roll(self.ends, 1)))

    def spaces(self) -> tuple[Space, Space | None]:
        """The observation and action spaces: as recorded, or else inferred from the data."""
        observation_space, action_space = self.observation_space, self.action_space
        if observation_space is None and self.labels:
            observation_space = Labels(self.labels)
        elif observation_space is None:
            observation_space = infer_space(
                self.observations, self.next_observations, bounded=False
            )
        if action_space is None and self.action_labels:
            action_space = Labels(self.action_labels)
        elif action_space is None and self.actions is not None:
            action_space = infer_space(self.actions, bounded=True)
        return observation_space, action_space

    @property
    def usable(self) -> np.ndarray:
        """Whether a model can learn from each row, `[N]`."""
        return self.has_next | self.terminated

    def transitions(
        self, observation_codec: Codec, action_codec: Codec, rows: slice = slice(None)
    ) -> Transitions:
        """The steps that a model can learn from, or some `rows` of those, encoded.

        A terminal step needs no successor. Any other step without one is dropped, and the step
        before it ends the episode as truncated. Labels are matched to the codecs' by their text.
        """
        if self.actions is None:
            raise VamlError(
                "A model needs actions, and this data has none. Add an 'action' column to a "
                "table, or an 'actions' array to an NPZ or HDF5 file."
            )
        kept = self.usable
        if not kept.any():
            raise VamlError("No step in this data has a next state. Log the next states too.")
        truncated = self.truncated | (np.roll(~kept, -1) & ~self.terminated)
        states = Labels(self.labels) if self.labels else self.observation_space
        chosen: Any = rows if kept.all() else np.flatnonzero(kept)[rows]
        now, then = arrays.take((self.observations, self.next_observations), chosen)
        return Transitions(
            _encode("observations", now, states, observation_codec),
            self._encoded_actions(action_codec, chosen),
            torch.from_numpy(self.rewards[chosen].astype(np.float32)),
            _encode("next_observations", then, states, observation_codec, self.terminated[chosen]),
            torch.tensor(self.terminated[chosen]),
            torch.tensor(truncated[chosen]),
        )

    def masks(self, action_codec: Codec) -> torch.Tensor | None:
        """The action masks of the steps that `transitions` keeps, `[N, M]`."""
        if self.action_masks is None:
            return None
        masks = encode_masks(self.action_masks, action_codec)
        obeyed = permits(masks, self._encoded_actions(action_codec), action_codec)
        if (wrong := ~obeyed.numpy() & self.action_masks.any(-1)).any():
            raise VamlError(
                f"Step {wrong.argmax()} takes an action that its mask forbids. A mask holds 1 for "
                "each action that its own step's state allows, in the order of the actions."
            )
        return masks[torch.from_numpy(self.usable)]

    def _encoded_actions(self, codec: Codec, rows: Any = slice(None)) -> torch.Tensor:
        space = Labels(self.action_labels) if self.action_labels else self.action_space
        return _encode("actions", arrays.take(self.actions, rows), space, codec)

    @classmethod
    def from_transitions(
        cls, transitions: Transitions, observation_codec: Codec, action_codec: Codec
    ) -> Self:
        return cls(
            observation_codec.decode(transitions.states),
            action_codec.decode(transitions.actions),
            transitions.rewards.numpy(force=True),
            observation_codec.decode(transitions.next_states),
            transitions.terminated.numpy(force=True),
            transitions.truncated.numpy(force=True),
            observation_space=observation_codec.space,
            action_space=action_codec.space,
        )

    @classmethod
    def concatenate(cls, pieces: list[Self]) -> Self:
        """Logs of one task, one after another."""
        masks = join_masks([piece.action_masks for piece in pieces], list(map(len, pieces)))
        steps = arrays.concatenate([piece._steps | {"action_masks": None} for piece in pieces])
        return replace(pieces[-1], **steps | {"action_masks": masks})

    def linked(self) -> Self:
        """These steps, checked against the rows that follow them.

        A missing successor is taken from the episode's next row. Where a logged successor is not
        the next row's observation, the log has skipped or reset, so the episode is truncated.
        """
        following = arrays.following(self.observations)
        successors = arrays.where(self.has_next | self.ends, self.next_observations, following)
        jumps = ~same_rows(successors, following)
        return replace(
            self,
            next_observations=successors,
            has_next=self.has_next | ~self.ends,
            truncated=self.truncated | (jumps & ~self.ends),
        )

    def save(self, path: str | Path) -> None:
        """Write an NPZ file that `read_episodes` reads back whole."""
        details = {name: value for name, value in vars(self).items() if name not in self._steps}
        write_npz(path, self._steps, details)

    @property
    def _steps(self) -> dict[str, Batch]:
        return {name: getattr(self, name) for name in _NESTED + _FLAT}


def _standardise(batch: Batch, space: Space | None) -> Batch:
    """Single integers become int64 `[N]`, and single reals `[N, 1]` unless a space says more."""

    def standardise(array: np.ndarray) -> np.ndarray:
        if array.ndim == 1 and array.dtype.kind != "f":
            return array.astype(np.int64, copy=False)
        return array[:, None] if array.ndim == 1 and space is None else array

    if space is not None and batch is not None:
        batch = conform(batch, space)
    return arrays.map_arrays(standardise, batch)


def _encode(
    name: str, batch: Batch, space: Any, codec: Codec, terminal: Any = False
) -> torch.Tensor:
    if has_labels(space):
        if not has_labels(codec.space):
            raise VamlError(
                f"The data names its {name} in text, which cannot be matched to the numbers of "
                f"{codec.space}. Use those numbers in the file."
            )
        batch = batch if space == codec.space else with_text(batch, space)
    try:
        return codec.encode(conform(batch, codec.space), terminal)
    except VamlError as error:
        raise VamlError(f"'{name}' does not fit the model's space. {error}") from error

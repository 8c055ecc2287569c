"""From the states that users log and ask about, to what partitions read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from gymnasium import spaces
from torch import Tensor, nn

from vaml.data import Episodes
from vaml.errors import VamlError
from vaml.registry import register
from vaml.spaces import Codec, has_labels


@register("returns", "discrete_states")
class DiscreteStates(nn.Module):
    """Numbers the logged numbers or text labels from 0, and any other state -1."""

    def __init__(self, names: Tensor | Sequence[str], column: str = "state") -> None:
        super().__init__()
        self.column = column
        self.text = not isinstance(names, Tensor)
        self.names = pd.Index(names.numpy() if isinstance(names, Tensor) else list(names))

    def encode(self, states: Any) -> np.ndarray:
        array = np.asarray(states)
        array = array[:, 0] if array.shape[1:] == (1,) else array
        is_number = array.dtype.kind in "biuf"
        if array.ndim != 1 or (len(array) and array.dtype != object and is_number == self.text):
            kind = "text labels" if self.text else "integers"
            raise VamlError(
                f"Expected a list of {kind}, such as {self.names[:2].tolist()}; got an array of "
                f"{array.dtype} with shape {array.shape}."
            )
        return self.names.get_indexer(pd.Index(array)).astype(np.int64)

    def seen(self, encoded: np.ndarray) -> np.ndarray:
        return encoded >= 0


@register("returns", "continuous_states")
class ContinuousStates(nn.Module):
    """Vectors, whose logged values span `low` to `high`, and whose `columns` the log may name.

    A `codec` flattens Dicts and Tuples, and numbers any labels.
    """

    def __init__(
        self,
        low: Tensor,
        high: Tensor,
        codec: Codec | None = None,
        columns: Sequence[str] | None = None,
    ) -> None:
        super().__init__()
        self.low, self.high, self.codec = low.numpy(), high.numpy(), codec
        self.columns = list(columns or (f"state_{i}" for i in range(len(low))))
        self.labels: list[tuple[str, ...] | None] = [None] * len(low)
        if codec:
            self.columns = [name for name, _ in codec.coordinates()]
            self.labels = [getattr(part, "values", None) for _, part in codec.coordinates()]

    def encode(self, states: Any) -> np.ndarray:
        if not self.codec and hasattr(states, "keys") and all(c in states for c in self.columns):
            states = np.column_stack([states[column] for column in self.columns])
        rows = _coordinates(states, self.codec)
        if rows.shape[1] != len(self.low):
            raise VamlError(
                f"Expected states of shape (N, {len(self.low)}), got {np.shape(states)}."
            )
        if not (finite := np.isfinite(rows).all(1)).all():
            raise VamlError(f"The state in row {finite.argmin()} holds a NaN or an infinity.")
        return rows

    def seen(self, encoded: np.ndarray) -> np.ndarray:
        return np.all((self.low <= encoded) & (encoded <= self.high), axis=1)


States = DiscreteStates | ContinuousStates


def read_states(episodes: Episodes) -> tuple[States, np.ndarray, np.ndarray]:
    """How to encode these episodes' states, then their states and next states so encoded."""
    now, then = episodes.observations, episodes.next_observations
    space, names = episodes.observation_space, episodes.state_names
    single = isinstance(now, np.ndarray) and now.ndim == 1
    if single and not isinstance(space, spaces.Box):
        values = np.unique(now)
        numbered = DiscreteStates(torch.from_numpy(values), *names or ())
        states = numbered
        if labels := episodes.labels:
            states = DiscreteStates([labels[value] for value in values], *names or ())
        return states, numbered.encode(now), numbered.encode(then)
    plain = isinstance(now, np.ndarray) and not has_labels(space)
    codec = None if plain else Codec(episodes.spaces()[0])
    rows = _coordinates(now, codec)
    span = ContinuousStates(torch.tensor(rows.min(0)), torch.tensor(rows.max(0)), codec, names)
    return span, rows, _coordinates(then, codec)


def _coordinates(states: Any, codec: Codec | None) -> np.ndarray:
    try:
        rows = np.array(codec.encode(states).numpy() if codec else states, np.float64, ndmin=1)
    except (TypeError, ValueError, LookupError) as error:
        raise VamlError(f"Expected a batch of states like those logged: {error}") from error
    return rows.reshape(len(rows), int(np.prod(rows.shape[1:])))

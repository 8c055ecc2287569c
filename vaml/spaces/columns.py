"""States and actions in a table's own terms: named columns, and labels as text."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from torch import Tensor

from vaml.errors import VamlError
from vaml.spaces.codec import Codec
from vaml.spaces.logged import Labels, Record


class Row(np.ndarray):
    """A vector that also gives each column by its name, and then a label as its text."""

    named: Mapping[str, Any] = {}

    def __getitem__(self, key: Any) -> Any:
        return self.named[key] if isinstance(key, str) else self.view(np.ndarray)[key]


class Columns:
    """The `names` that a table gave to the coordinates of a codec's space, if it gave any."""

    def __init__(self, names: Sequence[str] | None, codec: Codec) -> None:
        self.codec, space = codec, codec.space
        fits = names and space.shape is not None and len(names) == codec.size
        self.names = list(names) if names and fits else []
        self.parts = (
            list(space.parts.values()) if isinstance(space, Record) else [space] * codec.size
        )

    def name_parts_of(self, value: Any) -> bool:
        """Whether there are names, and this is a dict, a pandas row or a DataFrame."""
        return bool(self.names) and hasattr(value, "keys")

    def table(self, batch: Any) -> dict[str, np.ndarray]:
        """A batch of the space as a column for each name."""
        columns = np.reshape(batch, (len(batch), -1)).T
        return {
            name: np.array(part.values, object)[x.astype(int)] if isinstance(part, Labels) else x
            for name, part, x in zip(self.names, self.parts, columns, strict=True)
        }

    def batch(self, table: Any) -> Any:
        """The inverse, from anything that has these columns: of one value each, or of many."""
        if missing := [name for name in self.names if name not in table]:
            raise VamlError(f"There is no column {missing[0]!r}. Give {', '.join(self.names)}.")
        columns = [
            _cells(name, table[name], part)
            for name, part in zip(self.names, self.parts, strict=True)
        ]
        return self._shaped(np.stack(columns, 1))

    def rows(self, encoded: Tensor) -> Iterator[Any]:
        """Encoded rows as single elements: a `Row`, a label's text, or what the space holds."""
        batch = self.codec.decode(encoded)
        if not self.names:
            yield from (self.codec.element(batch, row) for row in range(len(encoded)))
            return
        values = zip(*(column.tolist() for column in self.table(batch).values()), strict=True)
        for element, own in zip(batch, values, strict=True):
            if np.ndim(element):
                element = element.view(Row)
                element.named = dict(zip(self.names, own, strict=True))
            yield element if np.ndim(element) else own[0]

    def gather(self, elements: list[Any]) -> Any:
        """Single elements as a batch of numbers. Each is a mapping by name, or its values."""
        if hasattr(elements[0], "keys"):
            return self.batch({name: [one[name] for one in elements] for name in self.names})
        return self._shaped(np.array(elements, object))

    def _shaped(self, values: np.ndarray) -> Any:
        return self.codec.stack(list(values.reshape(len(values), *self.codec.space.shape or ())))


def act_on_table(agent: Any, table: Any, masks: Any, rewards: Any) -> Any:
    """An agent's actions for a dict, a pandas row or a DataFrame, as one of the same kind."""
    states, actions = agent.world.columns
    observations = list(states.batch(table))
    if not np.ndim(table[states.names[0]]):
        chosen = actions.table(np.array([agent.act(observations[0], masks, rewards)]))
        row = {name: column.tolist()[0] for name, column in chosen.items()}
        return row if isinstance(table, Mapping) else type(table)(row, name=table.name)
    given = None, None if masks is None else list(masks), None if rewards is None else list(rewards)
    chosen = actions.table(np.array(agent.act_many(observations, *given))) if observations else {}
    return chosen if isinstance(table, Mapping) else type(table)(chosen, table.index, actions.names)


def _cells(name: str, column: Any, part: Any) -> np.ndarray:
    """A column as numbers. A label may be its text, a number that reads so, or its place."""
    cells = np.ravel(column if hasattr(column, "dtype") else np.array(column, object))
    if isinstance(part, Labels):
        places = {text: place for place, text in enumerate(part.values)}
        cells = np.array([places.get(str(cell), cell) for cell in cells], object)
    try:
        numbers = cells.astype(np.float64)
    except (TypeError, ValueError) as error:
        wanted = f"one of {part}" if isinstance(part, Labels) else "a number"
        raise VamlError(f"Each value of {name!r} must be {wanted} ({error}).") from error
    if (gaps := ~np.isfinite(numbers)).any():
        raise VamlError(f"{name!r} has no value in row {gaps.argmax()}. Fill it in.")
    return numbers

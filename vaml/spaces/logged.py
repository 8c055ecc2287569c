"""Spaces for logged columns that none of Gymnasium's describes exactly."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces


class Labels(spaces.Discrete):
    """A Discrete whose elements 0, 1, … stand for the texts in `values`."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = tuple(values)
        super().__init__(len(self.values))

    def __repr__(self) -> str:
        return f"Labels({abridged(map(repr, self.values))})"

    def __eq__(self, other: Any) -> bool:
        return super().__eq__(other) and getattr(other, "values", self.values) == self.values


class Categories(Space):
    """A finite set of numbers that need not be consecutive, such as {-1, 1}."""

    def __init__(self, values: Iterable[float]) -> None:
        ordered = np.unique(list(values))
        self.values, self.n = tuple(ordered.tolist()), len(ordered)
        super().__init__((), ordered.dtype)

    def sample(self, mask: Any = None, probability: Any = None) -> Any:
        return self.np_random.choice(
            self.values, p=probability if mask is None else mask / sum(mask)
        )

    def contains(self, x: Any) -> bool:
        return np.ndim(x) == 0 and x in self.values

    def __repr__(self) -> str:
        return f"Categories({abridged(self.values)})"

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Categories) and other.values == self.values


class Record(spaces.Box):
    """A vector of named columns, each a scalar Box, `Labels`, `Categories` or a Discrete."""

    def __init__(self, parts: Mapping[str, Space]) -> None:
        self.parts = dict(parts)
        low, high = np.array([_extent(part) for part in parts.values()], np.float64).T
        super().__init__(low, high, dtype=np.float64)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        for part in self.parts.values():
            part.seed(int(self.np_random.integers(2**31)))
        return np.array([part.sample() for part in self.parts.values()], np.float64)

    def contains(self, x: Any) -> bool:
        return super().contains(x) and all(
            isinstance(part, spaces.Box) or (value in categories_of(part))
            for value, part in zip(x, self.parts.values(), strict=True)
        )

    def __repr__(self) -> str:
        return f"Record({', '.join(f'{name}: {part}' for name, part in self.parts.items())})"

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, Record) and [*other.parts.items()] == [*self.parts.items()]


def categories_of(space: Any) -> np.ndarray:
    """The elements of a Discrete or of `Categories`, in ascending order."""
    if isinstance(space, Categories):
        return np.array(space.values)
    return space.start + np.arange(space.n)


def has_labels(space: Space | None) -> bool:
    """Whether any part of a space stands for text."""
    if isinstance(space, Record | spaces.Dict):
        parts = space.parts if isinstance(space, Record) else space.spaces
        return any(map(has_labels, parts.values()))
    return isinstance(space, Labels)


def abridged(values: Iterable[Any], most: int = 8) -> str:
    """Values between commas, with the middle of a long list left out."""
    texts = list(map(str, values))
    return ", ".join(texts if len(texts) <= most else [*texts[: most - 2], "...", texts[-1]])


def _extent(part: Space) -> tuple[Any, Any]:
    return (
        (part.low, part.high) if isinstance(part, spaces.Box) else (*categories_of(part)[[0, -1]],)
    )

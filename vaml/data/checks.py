"""A user's tensors, converted where their meaning is plain and refused where it is not."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from vaml.data.transitions import Transitions
from vaml.errors import VamlError
from vaml.spaces import Codec

_ROWS = "A row holds a Box's numbers, then one index from 0 for each discrete part, not one-hot."


def as_transitions(
    batch: Any,
    states: Codec | None = None,
    actions: Codec | None = None,
    dtype: torch.dtype | None = None,
) -> Transitions:
    """Six columns, in order or by name, in the shapes and types of `Transitions`.

    A last axis of length one may be spare or missing, and flags may be numbers. Rows must have
    the widths of the codecs that are given.
    """
    names = Transitions._fields
    batch = (
        [batch[name] for name in names if name in batch] if isinstance(batch, Mapping) else batch
    )
    if len(batch) != len(names):
        raise VamlError(f"A batch has the columns {', '.join(names)}; got {len(batch)} of them.")
    now, taken, rewards, then, *flags = (
        column if isinstance(column, Tensor) else torch.as_tensor(column) for column in batch
    )
    rows = now.shape[:-1] or now.shape
    width = states.size if states else now.shape[-1] if now.ndim > 1 else 1
    return Transitions(
        _shaped("states", now, (*rows, width), dtype, _ROWS),
        _shaped("actions", taken, (*rows, actions.size), dtype, _ROWS) if actions else taken,
        _shaped("rewards", rewards, rows, dtype),
        _shaped("next_states", then, (*rows, width), dtype, _ROWS),
        _shaped("terminated", flags[0], rows, torch.bool),
        _shaped("truncated", flags[1], rows, torch.bool),
    )


def as_dataset(data: Any, states: Codec, actions: Codec, dtype: torch.dtype) -> Transitions:
    """Likewise for all the data, whose values are checked too."""
    data = as_transitions(data, states, actions, dtype)
    codecs = {"states": states, "actions": actions, "rewards": None, "next_states": states}
    for name, codec in codecs.items():
        column = getattr(data, name)
        wrong = ~column.isfinite()
        if codec:
            indices = column[:, codec.continuous :]
            outside = (indices < 0) | (indices >= column.new_tensor(codec.categories))
            wrong = wrong.any(-1) | (outside | (indices % 1 != 0)).any(-1)
        if wrong.any():
            wanted = f"a row for {codec.space}. {_ROWS}" if codec else "a finite number."
            raise VamlError(f"Row {int(wrong.nonzero()[0])} of {name} is not {wanted}")
    return data


def check_output(name: str, output: Any, *shapes: tuple[int, ...]) -> None:
    """Refuse what a user's function returned, unless it is a tensor of one of these shapes."""
    if not isinstance(output, Tensor) or output.shape not in shapes:
        found = list(output.shape) if isinstance(output, Tensor) else type(output).__name__
        raise VamlError(f"{name} must return a tensor of shape {list(shapes[0])}, not {found}.")


def _shaped(
    name: str, column: Tensor, shape: tuple[int, ...], dtype: torch.dtype | None, hint: str = ""
) -> Tensor:
    if column.shape != shape:
        if column.shape != (*shape, 1) and (*column.shape, 1) != shape:
            found = list(column.shape)
            raise VamlError(
                f"{name} must have the shape {list(shape)}, not {found}. {hint}".strip()
            )
        column = column.reshape(shape)
    if dtype in (None, column.dtype):
        return column
    if dtype is torch.bool and (column.bool() != column).any():
        raise VamlError(f"{name} must hold only true and false, or 0 and 1.")
    return column.to(dtype)

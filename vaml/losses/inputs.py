"""What a loss is given, checked: the batch, and the model's answer to it."""

from typing import Any

import torch
from torch.distributions import Distribution, Independent

from vaml.data import Successors, Transitions
from vaml.data.checks import as_transitions
from vaml.errors import VamlError
from vaml.models import Dynamics, Model


def checked[Batch: Transitions | Successors](model: Dynamics, batch: Batch) -> Batch:
    """The batch in the shapes and types that the model takes."""
    if isinstance(batch, Successors) or torch.compiler.is_compiling():  # Checks stay out of graphs.
        return batch
    given: list[Any] = []
    if isinstance(model, Model):
        given = [model.states, model.actions, next(model.parameters(), torch.empty(0)).dtype]
    return as_transitions(batch, *given)  # type: ignore[return-value]


def predicted(model: Dynamics, batch: Transitions | Successors) -> Distribution:
    """The model's distribution of next states, with one event `[D]` for each row."""
    output = model(batch.states, batch.actions)
    if torch.compiler.is_compiling():
        return output
    wanted = batch.states.shape[-2:]
    if (
        not isinstance(output, Distribution)
        or (output.batch_shape + output.event_shape)[-2:] != wanted
    ):
        raise VamlError(
            f"The model must return a torch Distribution over next states {list(wanted)}, with any "
            f"members in front, not {_describe(output)}."
        )
    return output if output.event_shape else Independent(output, 1, validate_args=False)


def check_model(model: Model) -> None:
    """Try a model on a few rows, as an ensemble and as one member."""
    rows, like = model.members + 2, next(model.parameters(), torch.empty(0))
    states, actions = (like.new_zeros(rows, codec.size) for codec in (model.states, model.actions))
    for member, shape in [(None, (model.members, rows)), (0, (rows,))]:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            output = model(states, actions, member)
        wanted = shape, (model.states.size,)
        if (
            not isinstance(output, Distribution)
            or (output.batch_shape, output.event_shape) != wanted
        ):
            raise VamlError(
                f"For {rows} rows and member={member}, {type(model).__name__}.forward must return "
                f"a torch Distribution with batch shape {list(shape)} and event shape "
                f"{[model.states.size]}, not {_describe(output)}."
            )


def _describe(value: Any) -> str:
    if isinstance(value, Distribution):
        return f"batch shape {list(value.batch_shape)} and event shape {list(value.event_shape)}"
    return f"a {type(value).__name__}"

"""Episodes from a table with one row per step."""

import warnings
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from vaml.data import arrays
from vaml.data.arrays import Batch, map_arrays
from vaml.data.continuity import goal_flags
from vaml.data.episodes import Episodes
from vaml.data.headers import Columns
from vaml.data.tables.steps import Steps, find_steps
from vaml.data.tables.table import Table
from vaml.data.tables.variables import Types, Variable, as_elements, has_gaps
from vaml.errors import VamlError
from vaml.spaces import Labels


def episodes_in(table: Table, columns: Columns, declared: Any) -> Episodes:
    types, step = Types(declared), table.column("step")
    state, action = _variables(table, "state", types), _variables(table, "action", types)
    time_format = types.of_times(step.name) if step else None
    types.check_all_used()
    reward = table.column("reward")
    rewards = reward.scalars() if reward else np.zeros(len(table))
    steps = find_steps(table, columns, state, action, rewards, time_format)

    now = map_arrays(lambda part: arrays.take(part.now, steps.rows), state)
    then, has_next = _next_states(state, steps)
    taken = map_arrays(lambda part: arrays.take(part.now, steps.rows), action)
    observation_space = _space(state, now, then, bounded=False)
    action_space = _space(action, taken, bounded=True)
    episodes = Episodes(
        _as_elements(now, observation_space),
        _as_elements(taken, action_space),
        rewards[steps.rows],
        _as_elements(then, observation_space),
        steps.terminated,
        steps.truncated,
        has_next,
        labels=observation_space.values if isinstance(observation_space, Labels) else None,
        observation_space=observation_space,
        action_space=action_space,
        action_labels=action_space.values if isinstance(action_space, Labels) else None,
        has_rewards=reward is not None,
        state_names=_names(state),
        action_names=_names(action),
        action_masks=_masks(table, steps),
    )
    return _checked_against_observations(episodes, table, steps)


def _variables(table: Table, ours: str, types: Types) -> Any:
    """A `Variable`, or a dict of them for a group of arrays, or None if there is none."""
    found = [table.ours[name] for name in (ours, f"next_{ours}") if name in table.ours]
    if len({tuple(sorted(name for name, _ in arrays.named_arrays(part))) for part in found}) > 1:
        raise VamlError(f"{ours} and next_{ours} have different parts. Make them match.")
    return map_arrays(partial(Variable, ours, types), *found) if found else None


def _masks(table: Table, steps: Steps) -> np.ndarray | None:
    if "action_mask" not in table.ours:
        return None
    flags = np.column_stack([column.numbers() for column in table.ours["action_mask"]])[steps.rows]
    if (wrong := ~np.isin(flags, (0, 1)).all(-1)).any():
        raise VamlError(
            f"The action mask in {table.first(steps.rows[wrong])} is not all 0s and 1s. Give each "
            "action a flag, or pass columns={'action_mask': None}."
        )
    return flags == 1


def _next_states(state: Any, steps: Steps) -> tuple[Batch, np.ndarray]:
    """Each step's logged next state, or else its successor's state, and whether it has either."""
    has_next = steps.successors >= 0
    rows = np.where(has_next, steps.successors, steps.rows)
    if arrays.leaves(state)[0].then is None:
        return map_arrays(lambda part: part.now[rows], state), has_next
    then = map_arrays(lambda part: arrays.take(part.then, steps.rows), state)
    logged = ~np.any([has_gaps(part) for part in arrays.leaves(then)], axis=0)
    if not logged.all():
        then = arrays.where(logged, then, map_arrays(lambda part: part.now[rows], state))
    return then, has_next | logged


def _checked_against_observations(episodes: Episodes, table: Table, steps: Steps) -> Episodes:
    """With goal flags cleared, and cut wherever a next state is not the following state."""
    if (goals := goal_flags(episodes, steps.adjacent)).any():
        warnings.warn(
            f"{goals.sum():,} steps are flagged as terminal while their episode goes on, the first "
            f"in {table.first(steps.rows[goals])}. They are read as ordinary steps at a goal.",
            stacklevel=2,
        )
        episodes = replace(
            episodes,
            terminated=episodes.terminated & ~goals,
            truncated=episodes.truncated | (goals & ~steps.adjacent),
        )
    elif "next_state" not in table.ours:
        return episodes
    linked = episodes.linked()
    jumps = steps.rows[linked.ends & ~episodes.ends]
    if len(jumps) and table.ours.keys() & {"episode", "truncated"}:  # Else they are its resets.
        warnings.warn(
            f"next_state is not the episode's following state in {len(jumps):,} rows, first in "
            f"{table.first(jumps)}. Episodes are cut there; look for missing or unsorted rows.",
            stacklevel=2,
        )
    return linked


def _space(variables: Any, *batches: Batch, bounded: bool) -> Space | None:
    if isinstance(variables, dict):
        parts: Any = [
            (key, _space(part, *(batch[key] for batch in batches), bounded=bounded))
            for key, part in variables.items()
        ]
        return spaces.Dict(parts)
    return variables and variables.space(*batches, bounded=bounded)


def _as_elements(batch: Batch, space: Any) -> Batch:
    return map_arrays(as_elements, batch, space)


def _names(variable: Any) -> tuple[str, ...] | None:
    coordinates = variable.coordinates if isinstance(variable, Variable) else []
    return tuple(coordinate.name for coordinate in coordinates) or None

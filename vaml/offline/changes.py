"""Where a policy's actions differ from the logged ones, in the log's own terms."""

import numpy as np
import pandas as pd
import torch
from sklearn.tree import DecisionTreeRegressor

from vaml.data import Episodes, Transitions
from vaml.maxent.states import ContinuousStates
from vaml.maxent.tables import describe_regions
from vaml.offline.candidate import Candidate
from vaml.scales import spread
from vaml.spaces import Codec, Labels
from vaml.spaces.columns import Columns

_REGIONS, _LEAST_SHARE, _LEAST_GAIN = 6, 0.02, 0.02


def change_table(policy: Candidate, steps: Transitions, log: Episodes) -> pd.DataFrame:
    """A row for each region of states, or each discrete state, with the largest change first.

    It has the region's share of the logged steps, and the logged and the new action there: their
    means or, if discrete, the commonest of each and the share of steps at which they differ.
    """
    observed, codec = policy.encoder.decode(steps.states), policy.actions
    chosen = policy(steps.states)
    states = _named(log.state_names, policy.encoder.observations, "state")
    if codec.finite:
        difference = (codec.one_hot(chosen) - codec.one_hot(steps.actions)).numpy()
    else:
        difference = ((chosen - steps.actions) / spread(steps.actions)).numpy()
    where = _regions(observed, difference, states)

    actions = _named(log.action_names, codec, "action")
    sides = {"logged": codec.decode(steps.actions), "policy": codec.decode(chosen)}
    if not codec.finite:  # Decoding would clip a policy that leaves the logged range.
        sides["policy"] = chosen.numpy()
    table = pd.DataFrame({"share": pd.Series(where).value_counts(normalize=True)})
    columns = {side: pd.DataFrame(actions.table(batch)) for side, batch in sides.items()}
    for name in actions.names:
        for side, frame in columns.items():
            grouped = frame[name].groupby(where)
            usual = grouped.agg(lambda x: x.mode().iloc[0]) if codec.finite else grouped.mean()
            table[f"{side} {name}"] = usual
    if codec.finite:
        table["differs"] = pd.Series(difference.any(1)).groupby(where).mean()
    size = pd.DataFrame(difference).groupby(where).mean().abs().sum(axis=1) * table["share"]
    return table.loc[size.sort_values(ascending=False).index].rename_axis("where").reset_index()


def _named(names: tuple[str, ...] | None, codec: Codec, stem: str) -> Columns:
    columns = Columns(names, codec)
    columns.names = columns.names or [name for name, _ in codec.coordinates(stem)]
    return columns


def _regions(observed: torch.Tensor, difference: np.ndarray, states: Columns) -> np.ndarray:
    """In words, each row's discrete state, or its leaf in a tree that predicts the change."""
    codec = states.codec
    if codec.finite and codec.space.shape == ():
        ((name, values),) = states.table(codec.decode(observed)).items()
        return np.array([f"{name} is {value}" for value in values])
    logged = observed if codec.space.shape is None else codec.decode(observed)
    rows = np.asarray(logged).astype(float).reshape(len(observed), -1)
    tree = DecisionTreeRegressor(
        max_leaf_nodes=_REGIONS,
        min_samples_leaf=_LEAST_SHARE,
        min_impurity_decrease=_LEAST_GAIN * difference.var(0).mean() + 1e-4,
        random_state=0,
    ).fit(rows, difference)
    nodes = tree.tree_
    boxes = np.tile([[-np.inf], [np.inf]], (nodes.node_count, 1, codec.size))
    for node in np.flatnonzero(nodes.children_left >= 0):  # Parents come before their children.
        for side, child in enumerate([nodes.children_right[node], nodes.children_left[node]]):
            boxes[child] = boxes[node]
            boxes[child, side, nodes.feature[node]] = nodes.threshold[node]
    span = ContinuousStates(*torch.from_numpy(rows).aminmax(dim=0), columns=states.names)
    span.labels = [part.values if isinstance(part, Labels) else None for part in states.parts]
    return np.array(describe_regions(span, boxes))[tree.apply(rows)]

"""A return model as tables."""

from collections.abc import Callable, Sequence

import numpy as np
import pandas as pd

from vaml.errors import VamlError
from vaml.maxent.distribution import ReturnDistribution
from vaml.maxent.evidence import MOST_UNKNOWN
from vaml.maxent.model import ReturnModel, check_levels
from vaml.maxent.states import ContinuousStates

QUANTILES, CVAR = (0.1, 0.5, 0.9), 0.1


def cell_table(
    model: ReturnModel, quantiles: Sequence[float] = QUANTILES, cvar: float = CVAR
) -> pd.DataFrame:
    """Each cell's logged steps, statistics of the return from them, and its states or region."""
    columns = {"cell": np.arange(len(model.counts)), "count": model.counts}
    columns |= _statistics(model.cells, quantiles, cvar) | _if_any(model.cell_unknown)
    return pd.DataFrame(columns).assign(states=_describe_cells(model))


def state_table(
    model: ReturnModel, quantiles: Sequence[float] = QUANTILES, cvar: float = CVAR
) -> pd.DataFrame:
    """Each logged discrete state's cell, its own logged steps, and statistics of its return."""
    if isinstance(model.states, ContinuousStates):
        raise VamlError("Continuous states cannot be listed. Use cell_table, or query the model.")
    names = model.states.names.to_numpy()
    chunks = np.array_split(names, 1 + len(names) // 2048)
    statistics = pd.concat(
        [pd.DataFrame(_statistics(model(chunk), quantiles, cvar)) for chunk in chunks],
        ignore_index=True,
    )
    counts = {"count": model.count(names)} if model.evidence else {}
    table = pd.DataFrame({"cell": model.cell(names)} | counts).join(statistics)
    table = table.assign(**_if_any(model.unknown(names)))
    return pd.concat([pd.DataFrame({model.states.column: names}), table], axis=1)


def _if_any(unknown: np.ndarray) -> dict[str, np.ndarray]:
    return {"unknown": unknown} if (unknown > MOST_UNKNOWN).any() else {}


def _statistics(
    distributions: ReturnDistribution, quantiles: Sequence[float], cvar: float
) -> dict[str, np.ndarray]:
    check_levels([*quantiles, cvar])
    columns = {"mean": distributions.mean} | {
        f"q{100 * level:g}": distributions.icdf(level) for level in quantiles
    }
    columns[f"cvar{100 * cvar:g}"] = distributions.cvar(cvar)
    return {name: column.numpy() for name, column in columns.items()}


def _describe_cells(model: ReturnModel) -> list[str]:
    if isinstance(model.states, ContinuousStates):
        return describe_regions(model.states, model.partition.boxes(len(model.states.low)))
    names = model.states.names.to_numpy()
    return pd.Series(names).astype(str).groupby(model.cell(names)).agg(", ".join).tolist()


def describe_regions(states: ContinuousStates, boxes: np.ndarray) -> list[str]:
    """Conditions on the log's own columns, for `boxes [cells, 2, D]`."""
    regions: list[list[str]] = [[] for _ in boxes]
    for column in np.flatnonzero(np.isfinite(boxes).any((0, 1))):
        name, labels, bounds = states.columns[column], states.labels[column], boxes[..., column]
        write = _writer(np.r_[bounds[np.isfinite(bounds)], states.low[column], states.high[column]])
        for region, (low, high) in zip(regions, bounds, strict=True):
            above = f"{write(low)} < " if low > -np.inf else ""
            below = f" <= {write(high)}" if high < np.inf else ""
            if labels and (above or below):
                inside = (str(label) for i, label in enumerate(labels) if low < i <= high)
                region.append(f"{name} is {' or '.join(inside)}")
            elif above or below:
                region.append(f"{above}{name}{below}")
    return [", ".join(region) or "all" for region in regions]


def _writer(values: np.ndarray) -> Callable[[float], str]:
    """Writes numbers to four digits of their range, or to as many as tell all `values` apart."""
    values = np.unique(values)
    finest = min(np.ptp(values) / 1000, np.diff(values).min(initial=np.inf)) or 1
    decimals = max(0, -int(np.floor(np.log10(finest))))
    return lambda value: np.format_float_positional(value, decimals, trim="-")

"""A return model as tables."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from vaml.errors import VamlError
from vaml.maxent.distribution import ReturnDistribution
from vaml.maxent.model import ReturnModel, check_levels
from vaml.maxent.states import ContinuousStates

QUANTILES, CVAR = (0.1, 0.5, 0.9), 0.1


def cell_table(
    model: ReturnModel, quantiles: Sequence[float] = QUANTILES, cvar: float = CVAR
) -> pd.DataFrame:
    """Each cell's logged steps, statistics of the return from them, and its states or region."""
    columns = {"cell": np.arange(len(model.counts)), "count": model.counts}
    columns |= _statistics(model.cells, quantiles, cvar)
    return pd.DataFrame(columns).assign(states=_describe_cells(model))


def state_table(
    model: ReturnModel, quantiles: Sequence[float] = QUANTILES, cvar: float = CVAR
) -> pd.DataFrame:
    """Each logged discrete state's cell, and statistics of its return."""
    if isinstance(model.states, ContinuousStates):
        raise VamlError("Continuous states cannot be listed. Use cell_table, or query the model.")
    names = model.states.names.to_numpy()
    chunks = np.array_split(names, 1 + len(names) // 2048)
    statistics = pd.concat(
        [pd.DataFrame(_statistics(model(chunk), quantiles, cvar)) for chunk in chunks],
        ignore_index=True,
    )
    return pd.DataFrame({"state": names, "cell": model.cell(names)}).join(statistics)


def _statistics(
    laws: ReturnDistribution, quantiles: Sequence[float], cvar: float
) -> dict[str, np.ndarray]:
    check_levels([*quantiles, cvar])
    columns = {"mean": laws.mean} | {f"q{100 * level:g}": laws.icdf(level) for level in quantiles}
    columns[f"cvar{100 * cvar:g}"] = laws.cvar(cvar)
    return {name: column.numpy() for name, column in columns.items()}


def _describe_cells(model: ReturnModel) -> list[str]:
    if isinstance(model.states, ContinuousStates):
        return [_describe_box(*box) for box in model.partition.boxes(len(model.states.low))]
    names = model.states.names.to_numpy()
    return pd.Series(names).astype(str).groupby(model.cell(names)).agg(", ".join).tolist()


def _describe_box(lows: np.ndarray, highs: np.ndarray) -> str:
    conditions = [
        f"{f'{low:.4g} < ' if low > -np.inf else ''}state_{column}"
        f"{f' <= {high:.4g}' if high < np.inf else ''}"
        for column, (low, high) in enumerate(zip(lows, highs, strict=True))
        if (low, high) != (-np.inf, np.inf)
    ]
    return ", ".join(conditions) or "all"

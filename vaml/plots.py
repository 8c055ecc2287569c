"""Figures of runs. They use no global pyplot state, and need no display."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread
from scipy.special import stdtrit

from vaml.diagnostics import TOLERANCE, Diagnosis
from vaml.storage import write_atomically

Curve = Sequence[Sequence[float]]
"""Pairs of real steps and return."""


def panels(count: int = 1, width: float = 5.0, rows: int = 1) -> tuple[Figure, Any]:
    """A figure with `count` axes in each row, and those axes in reading order."""
    figure = Figure(figsize=(width * count, 3.6 * rows), layout="constrained")
    axes = figure.subplots(rows, count, squeeze=False).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Figure, path: str | Path) -> None:
    with write_atomically(path) as file:
        figure.savefig(file, format="png", dpi=120)


def interval(values: np.ndarray) -> np.ndarray:
    """Half the width of the 95% Student interval of the mean along axis 0; zero for one row."""
    count = len(values)
    if count == 1:
        return np.zeros(values.shape[1:])
    return stdtrit(count - 1, 0.975) * values.std(0, ddof=1) / count**0.5


def learning_curves(groups: Mapping[str, Sequence[Curve]]) -> Figure:
    """Each group's mean over seeds with its interval, on the steps that all its seeds reached."""
    figure, (axis,) = panels(width=7)
    for label, curves in groups.items():
        points = [np.array(curve, float).T for curve in curves]
        steps = np.unique(np.concatenate([x for x, _ in points]))
        shared = steps.clip(max(x[0] for x, _ in points), min(x[-1] for x, _ in points))
        returns = np.array([np.interp(shared, x, y) for x, y in points])
        mean, margin = returns.mean(0), interval(returns)
        name = textwrap.fill(label, 80).replace("$", r"\$")
        (line,) = axis.plot(shared, mean, marker=".", label=name)
        axis.fill_between(
            shared, mean - margin, mean + margin, color=line.get_color(), alpha=0.2, lw=0
        )
    axis.set(xlabel="real steps", ylabel="return")
    legend = figure.legend(loc="outside lower center", frameon=False, fontsize="small")
    lines = sum(1 + text.get_text().count("\n") for text in legend.get_texts())
    figure.set_figheight(figure.get_figheight() + 0.17 * lines)
    return figure


def diagnosis_figure(diagnosis: Diagnosis) -> Figure:
    errors = diagnosis.rollout_errors  # There are none without rewards.
    figure, axes = panels(2 if errors else 1)
    coordinates, rollouts = axes[0], axes[-1]
    coordinates.bar(range(len(diagnosis.fit)), diagnosis.fit)
    coordinates.set(xlabel="observation coordinate", ylabel="share explained")
    coordinates.set(ylim=(0, 1), title="What the model chose to fit")
    coordinates.xaxis.get_major_locator().set_params(integer=True)
    if not errors:
        return figure
    rollouts.plot(range(1, len(errors) + 1), errors, marker=".")
    rollouts.axhline(TOLERANCE, color="grey", linestyle=":", label="trusted below")
    rollouts.set(xlabel="simulated steps", ylabel="reward error / spread of rewards")
    rollouts.set(xscale="log", ylim=(0, None), title="Error against rollout length")
    rollouts.legend(frameon=False)
    return figure


def pixels(path: str | Path) -> np.ndarray:
    """A saved figure as `[height, width, 3]`."""
    return imread(path)[..., :3]

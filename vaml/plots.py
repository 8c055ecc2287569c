"""Figures of runs. They use no global pyplot state, and need no display."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.image import imread

from vaml.data.summary import printable
from vaml.diagnostics import TOLERANCE, Diagnosis
from vaml.intervals import interval
from vaml.storage import write_atomically

Curve = Sequence[Sequence[float]]
"""Pairs of real steps and return."""

_BAND_SEEDS = 5  # With fewer, an interval is mostly Student's factor, and hides the curves.


def panels(count: int = 1, width: float = 5.0, rows: int = 1) -> tuple[Figure, Any]:
    """A figure with `count` axes in each row, and those axes in reading order."""
    figure = Figure(figsize=(width * count, 3.6 * rows), layout="constrained")
    axes = figure.subplots(rows, count, squeeze=False).ravel()
    for axis in axes:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes


def save_figure(figure: Figure, path: str | Path) -> None:
    """As PNG, or as PDF with the TrueType fonts that publishers ask for."""
    kind = "pdf" if Path(path).suffix == ".pdf" else "png"
    with write_atomically(path) as file, matplotlib.rc_context({"pdf.fonttype": 42}):
        figure.savefig(file, format=kind, dpi=120, metadata={"Creator": "vaml"})


def learning_curves(tasks: Mapping[str, Mapping[str, Sequence[Curve]]]) -> Figure:
    """A panel for each task, with the curves of each method's seeds."""
    columns = min(len(tasks), 3)
    figure, axes = panels(columns, 7 if columns == 1 else 4, -(-len(tasks) // columns))
    methods, lines = list(dict.fromkeys(name for task in tasks.values() for name in task)), {}
    for axis, (task, groups) in zip(axes, tasks.items(), strict=False):
        for method, curves in groups.items():
            place = methods.index(method)
            style = {"color": f"C{place % 10}", "linestyle": ["-", "--", ":"][place // 10 % 3]}
            lines[method] = _draw_seeds(axis, curves, style)
        axis.set(xlabel="real steps", ylabel="return")
        axis.set_title(_text(task, 45), fontsize="medium")
    for axis in axes[len(tasks) :]:
        axis.remove()
    names = [_text(method, 80) for method in lines]
    figure.legend(
        list(lines.values()), names, loc="outside lower center", frameon=False, fontsize="small"
    )
    figure.set_figheight(figure.get_figheight() + 0.17 * _line_count(names))
    return figure


def intervals_figure(estimates: Mapping[str, Sequence[float]], label: str) -> Figure:
    """A row for each name, with its value and the two ends of its interval."""
    figure, (axis,) = panels(width=7)
    names = [_text(name, 45) for name in estimates]
    for row, (value, low, high) in enumerate(estimates.values()):
        axis.plot(
            [low, high], [row, row], color=f"C{row % 10}", lw=10, alpha=0.4, solid_capstyle="butt"
        )
        axis.plot(value, row, "k|", markersize=14)
    axis.set_yticks(range(len(names)), names)
    axis.set(xlabel=label, ylim=(len(names) - 0.5, -0.5))
    figure.set_figheight(0.8 + 0.3 * _line_count(names))
    return figure


def diagnosis_figure(diagnosis: Diagnosis) -> Figure:
    errors = diagnosis.rollout_errors  # There are none without rewards.
    figure, axes = panels(2 if errors else 1)
    coordinates, rollouts = axes[0], axes[-1]
    coordinates.stairs(diagnosis.fit, np.arange(len(diagnosis.fit) + 1) - 0.5, fill=True)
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


def _draw_seeds(axis: Any, curves: Sequence[Curve], style: dict[str, str]) -> Any:
    """The mean on the steps that all seeds reached, with each seed or else with its interval."""
    points = [np.array(curve, float).T for curve in curves]
    steps = np.unique(np.concatenate([x for x, _ in points]))
    shared = steps.clip(max(x[0] for x, _ in points), min(x[-1] for x, _ in points))
    returns = np.array([np.interp(shared, x, y) for x, y in points])
    mean = returns.mean(0)
    if len(curves) >= _BAND_SEEDS:
        margin = interval(returns)
        axis.fill_between(shared, mean - margin, mean + margin, fc=style["color"], alpha=0.2)
    elif len(curves) > 1:
        for x, y in points:
            axis.plot(x, y, lw=0.8, marker=".", markersize=2, alpha=0.5, **style)
    return axis.plot(shared, mean, lw=2, marker=".", **style)[0]


def _text(label: str, width: int) -> str:
    return textwrap.fill(printable(label), width).replace("$", r"\$")


def _line_count(texts: Sequence[str]) -> int:
    return sum(1 + text.count("\n") for text in texts)

"""The figures of `vaml returns`. A cell has the same colour wherever it is drawn."""

from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vaml.data import Episodes
from vaml.maxent import ReturnModel
from vaml.maxent.states import DiscreteStates
from vaml.offline.comparison import Comparison
from vaml.plots import panels

_MOST_POINTS, _MOST_LABELS = 5000, 24


def comparison_figure(comparison: Comparison) -> Figure:
    """Both distributions, above their means and CVaRs with intervals."""
    figure, (curves, marks) = panels(width=7, rows=2)
    figure.set_figheight(5)
    marks.get_gridspec().set_height_ratios([3, 1])
    marks.sharex(curves)
    distributions = comparison.distributions
    for side, name in enumerate(["logged", "policy"]):
        figures, colour = getattr(comparison, name), f"C{side}"
        steps = (
            np.r_[distributions.atoms[0], distributions.atoms],
            np.r_[0, distributions.probs[side].cumsum(0)],
        )
        curves.step(*steps, where="post", color=colour, label=name)
        for place, (value, interval) in enumerate([figures[:2], figures[2:]]):
            height = place + 0.3 * side - 0.15
            marks.hlines(height, *interval, colour)
            marks.plot(value, height, "o", color=colour)
    curves.set(ylabel="P(return ≤ g)", title=f"Verdict: {comparison.verdict}")
    curves.legend(frameon=False)
    marks.set_yticks([0, 1], ["mean", f"CVaR at {100 * comparison.cvar_level:g}%"])
    marks.set(ylim=(1.5, -0.5), xlabel="return g, with 90% intervals")
    return figure


def distributions_figure(model: ReturnModel) -> Figure:
    figure, (axis,) = panels(width=7)
    colours, distributions = _colour_bar(axis, model), model.cells
    for cell, cdf in enumerate(distributions.probs.cumsum(-1).numpy()):
        steps = np.r_[distributions.atoms[0], distributions.atoms], np.r_[0, cdf]
        axis.step(*steps, where="post", color=colours.to_rgba(np.array(cell)), linewidth=1.2)
    known = distributions.mean.isfinite()
    reach = (
        np.r_[distributions.icdf(0.005)[known], distributions.icdf(0.995)[known]]
        if known.any()
        else [0, 0]
    )
    low, high = min(reach), max(reach)
    margin = 0.03 * (high - low) or 1
    axis.set(xlim=(low - margin, high + margin), xlabel="return g", ylabel="P(return ≤ g)")
    axis.set_title("The return from each cell")
    return figure


def partition_figure(model: ReturnModel, episodes: Episodes) -> Figure:
    figure, (axis,) = panels(width=7)
    colours = _colour_bar(axis, model)
    style = {"cmap": colours.cmap, "norm": colours.norm}
    if isinstance(model.states, DiscreteStates):
        _draw_states(axis, model, model.states, style)
    else:
        _draw_points(
            axis, model, model.states.encode(episodes.observations), model.states.columns, style
        )
    axis.set_title("States that behave alike")
    return figure


def _draw_states(axis: Axes, model: ReturnModel, states: DiscreteStates, style: Any) -> None:
    names = states.names.to_numpy()[:: 1 + len(states.names) // _MOST_POINTS]
    means = model.mean(names)
    places = np.arange(len(names)) if states.text else names
    axis.vlines(places, model.quantile(names, 0.1), model.quantile(names, 0.9), "0.85", zorder=0)
    axis.scatter(places, means, c=model.cell(names), s=18, **style)
    axis.set(xlabel=_legible(states.column), ylabel="mean return, with 10% to 90%")
    axis.xaxis.set_major_locator(MaxNLocator(integer=True))
    if states.text and len(names) <= _MOST_LABELS:
        axis.set_xticks(places, [_legible(name, 20) for name in names], rotation=45, ha="right")


def _draw_points(
    axis: Axes, model: ReturnModel, states: np.ndarray, names: list[str], style: Any
) -> None:
    """On the two coordinates that the partition cuts most often."""
    states = states[:: 1 + len(states) // _MOST_POINTS]
    cuts = np.isfinite(model.partition.boxes(states.shape[1])).sum((0, 1))
    columns = np.argsort(-cuts, kind="stable")[:2]
    across, up = states[:, columns[0]], states[:, columns[-1]]
    axis.set(xlabel=_legible(names[columns[0]]), ylabel=_legible(names[columns[-1]]))
    if len(columns) == 1:
        up = model.cells.mean.numpy()[model.partition.apply_to(states)]
        axis.set_ylabel("mean return of the cell")
    axis.scatter(across, up, c=model.partition.apply_to(states), s=4, linewidths=0, **style)


def _legible(text: str, most: int = 60) -> str:
    """The user's text as the default font can draw it, which has few scripts, and never as TeX."""
    return "".join(c if c < "ɐ" and c.isprintable() else "?" for c in text[:most]).replace(
        "$", r"\$"
    )


def _colour_bar(axis: Axes, model: ReturnModel) -> ScalarMappable:
    cells = len(model.counts)
    colours = ScalarMappable(Normalize(-0.5, cells - 0.5), colormaps["turbo"].resampled(cells))
    ticks = MaxNLocator(integer=True, min_n_ticks=1)
    axis.figure.colorbar(colours, ax=axis, ticks=ticks, label="cell, by mean return")
    return colours

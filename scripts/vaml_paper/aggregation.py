"""Figure 1 of the VAML paper: how much better VAML fits when values are finer than the model.

The model has N cells, each split into M cells of the value class. Both fits are exact, and the
library's `box` loss scores them.
"""

import itertools

import numpy as np
import pandas as pd
import torch
from gymnasium.spaces import Discrete
from matplotlib.figure import Figure
from omegaconf import DictConfig
from torch import Tensor
from torch.nn import functional

from scripts.study import publish, read_options
from vaml import Codec
from vaml.data import Successors
from vaml.distributions import Finite
from vaml.features import Aggregation
from vaml.losses import box
from vaml.plots import panels

CASES = {"a": "bounds ∝ j", "b": "half the bounds zero", "c": "as (b), with sorted rows"}


def value_bounds(case: str, parts: int) -> Tensor:
    j = torch.arange(1, parts + 1).double()
    return j if case == "a" else (j <= parts // 2).double()


def best_masses(truth: Tensor, bounds: Tensor) -> Tensor:
    """argmin over the simplex of Σ_ij bounds_j |q_i / M - truth_ij|, for truth `[runs, N, M]`.

    Each q_i's cost is convex and piecewise linear, with kinks at M·truth_ij. Pouring the unit of
    mass into the segments in order of slope is therefore optimal. Bounds are whole numbers.
    """
    runs, cells, parts = truth.shape
    order = torch.from_numpy(truth.numpy().argsort(-1))  # NumPy sorts several times faster.
    kinks = parts * truth.gather(-1, order)
    lengths = kinks.diff(prepend=kinks.new_zeros(runs, cells, 1), append=kinks[..., -1:] + 1)
    slopes = functional.pad(bounds.short()[order].cumsum(-1, dtype=torch.short), (1, 0))
    cheapest = torch.from_numpy(slopes.flatten(1).numpy().argsort(stable=True))
    filled = lengths.flatten(1).gather(1, cheapest).cumsum_(1).clamp_(max=1)
    poured = filled.diff(prepend=filled.new_zeros(runs, 1))
    poured = torch.empty_like(poured).scatter_(1, cheapest, poured)
    return poured.view_as(lengths).sum(-1)


def costs(truth: Tensor, bounds: Tensor) -> Tensor:
    """The value-aware cost of the MLE and of the VAML fit, `[2, runs]`."""
    runs, cells, parts = truth.shape
    codec = Codec(Discrete(cells * parts))
    states, unused = codec.enumerate(), torch.zeros(runs, 1)
    fits = torch.stack([truth.sum(-1), best_masses(truth, bounds)])
    fitted = Finite(fits.log().repeat_interleave(parts, -1), codec, states)
    distribution = Finite(truth.flatten(1).log(), codec, states)
    known = Successors(unused, unused, distribution, torch.full([runs], torch.inf))
    return box(lambda *_: fitted, known, Aggregation(codec), bounds.repeat(cells))


def draw_truth(case: str, runs: int, cells: int, parts: int) -> Tensor:
    truth = (1 + 0.5 * torch.randn(runs, cells, parts)).exp().double()
    if case == "c":
        truth = torch.from_numpy(np.sort(truth.numpy()))
        truth = truth.where(torch.rand(runs, cells, 1) < 0.5, truth.flip(-1))
    return truth / truth.sum((1, 2), keepdim=True)


def draw(results: pd.DataFrame) -> Figure:
    figure, axes = panels(3, width=4.2)
    for (case, title), axis in zip(CASES.items(), axes, strict=True):
        grid = results[results.case == case].pivot(index="N", columns="M", values="ratio")
        figure.colorbar(axis.contourf(grid.columns, grid.index, grid, levels=10), ax=axis)
        axis.set(xlabel="M", ylabel="N", xscale="log", yscale="log", title=f"({case}) {title}")
    return figure


def main(config: DictConfig) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(config.seed)
    sizes, rows = range(2, config.largest + 1), []
    for case, cells, parts in itertools.product(CASES, sizes, sizes):
        mle, vaml = costs(draw_truth(case, config.runs, cells, parts), value_bounds(case, parts))
        rows.append({"case": case, "N": cells, "M": parts, "ratio": float((vaml / mle).mean())})
    results = pd.DataFrame(rows)
    publish(config.out, results, {"aggregation": draw(results)})


if __name__ == "__main__":
    main(read_options(__file__))

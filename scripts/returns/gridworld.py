"""Figures 1 to 4 of Zamboni, Metelli and Restelli (2023), against the exact distribution."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from omegaconf import DictConfig

from scripts.returns.tasks import Grid, logged_returns
from scripts.study import read_options
from vaml.envs.gridworld import GridWorld
from vaml.maxent import Atoms, JointDensity, factorise
from vaml.plots import save_figure

ATOMS = Atoms(np.arange(-10, 11) / 10)
STATES = np.arange(16)
BASELINES = {"oracle": STATES // 8, "full": STATES}


def kl_from_truth(density: JointDensity, gamma: float) -> float:
    """Over states and returns rounded to the atoms."""
    edges = np.arange(-10.5, 11) / 10
    truth = np.diff(GridWorld().return_cdf(edges, gamma)) / len(STATES)
    states, atoms = np.nonzero(truth > 1e-12)
    surprise = density.nll(torch.tensor(states), density.points[atoms]).numpy(force=True)
    return float(truth[states, atoms] @ (np.log(truth[states, atoms]) + surprise))


def trial(samples: int, seed: int, config: DictConfig) -> Iterator[dict[str, object]]:
    """One sample per episode: its first state, and its return rounded to the atoms."""
    log = Grid().log(samples, seed)
    first = np.roll(log.ends, 1)
    states = np.asarray(log.observations)[first]
    returns = logged_returns(log, config.gamma)[first].round(1)

    paths = {name: [cells] for name, cells in BASELINES.items()}
    for beta in config.betas:
        options = {"beta": beta, "delta": config.delta, "bound": config.bound}
        path = factorise(states, returns, len(STATES), ATOMS, **options)
        paths[f"β = {beta}"] = [step.cell_of_state for step in path]
    for name, partitions in paths.items():
        for splits, cells in enumerate(partitions):
            density = JointDensity(cells, ATOMS).fit(states, returns)
            nll = density.nll(torch.tensor(states), torch.tensor(returns)).mean().item()
            yield {
                "samples": samples,
                "method": name,
                "seed": seed,
                "splits": splits,
                "bound": nll + density.bound(states, returns, config.delta, config.bound),
                "KL": kl_from_truth(density, config.gamma),
                "floors apart": not set(cells[:8]) & set(cells[8:]),
            }


def draw(axis: Axes, results: pd.DataFrame, quantity: str) -> None:
    """Mean and standard deviation over seeds. A run that has stopped keeps its last value."""
    for place, (name, runs) in enumerate(results.groupby("method", sort=False)):
        values = runs.pivot(index="splits", columns="seed", values=quantity)
        if name in BASELINES:
            values = values.reindex(range(results["splits"].max() + 1))
        mean, spread = values.ffill().mean(axis=1), values.ffill().std(axis=1)
        style = "--" if name in BASELINES else "o-"
        axis.plot(mean, style, color=f"C{place}", label=name, markersize=max(14 - 2 * place, 3))
        axis.fill_between(mean.index, mean - spread, mean + spread, color=f"C{place}", alpha=0.12)
    axis.set(xlabel="splits", xticks=range(results["splits"].max() + 1))


def main(config: DictConfig) -> None:
    results = pd.DataFrame(
        row
        for samples in config.samples
        for seed in range(config.seeds)
        for row in trial(samples, seed, config)
    )
    final = results.groupby(["samples", "method", "seed"], sort=False).last()
    print(final.groupby(["samples", "method"], sort=False).mean().round(3))

    figure = Figure(figsize=(10, 3.4 * len(config.samples)), layout="constrained")
    rows = figure.subplots(len(config.samples), 2, squeeze=False)
    for (bound, kl), (samples, part) in zip(rows, results.groupby("samples"), strict=True):
        draw(bound, part, "bound")
        draw(kl, part, "KL")
        bound.set(title=f"Training loss + B, N = {samples}", yscale="log")
        kl.set(title=f"KL from the exact distribution, N = {samples}")
    rows[-1, -1].legend(frameon=False)
    save_figure(figure, config.figure)


if __name__ == "__main__":
    main(read_options(__file__))

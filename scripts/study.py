"""What the studies share: their options, error bars, and where results go."""

from pathlib import Path
from typing import Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from omegaconf import DictConfig, OmegaConf

from vaml.data import write_csv
from vaml.plots import save_figure


def read_options(script: str) -> DictConfig:
    """The YAML file beside a script, with the command line's `name=value` words applied."""
    config = OmegaConf.load(Path(script).with_suffix(".yaml"))
    assert isinstance(config, DictConfig)
    OmegaConf.set_struct(config, True)
    config.merge_with_cli()
    return config


def error_bars(axis: Axes, runs: pd.DataFrame, across: str, quantity: str, **style: Any) -> None:
    """The mean of a quantity over runs, with its standard error."""
    summary = runs.groupby(across)[quantity].agg(["mean", "sem"]).fillna(0)
    axis.errorbar(summary.index, summary["mean"], summary["sem"], **style)
    axis.set_ylabel(quantity.replace("_", " "))


def publish(out: str, results: pd.DataFrame, figures: dict[str, Figure]) -> None:
    write_csv(results, Path(out, "results.csv"))
    for name, figure in figures.items():
        save_figure(figure, Path(out, f"{name}.png"))
    print(f"Saved results.csv and {len(figures)} figure(s) in {out}")

"""What the studies share: where results go."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from vaml.data import write_csv
from vaml.plots import save_figure


def publish(out: str, results: pd.DataFrame, figures: dict[str, Figure]) -> None:
    write_csv(results, Path(out, "results.csv"))
    for name, figure in figures.items():
        save_figure(figure, Path(out, f"{name}.png"))
    print(f"Saved results.csv and {len(figures)} figure(s) in {out}")

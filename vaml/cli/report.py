"""`vaml report`."""

import json
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd

from vaml import plots
from vaml.cli.options import Config, check_options, flatten
from vaml.cli.runs import CONFIG, check_results, read_config
from vaml.data import write_csv
from vaml.errors import VamlError

_SAME_EXPERIMENT = ("seed", "threads", "trainer.", "evaluation.")


def run(config: Config) -> None:
    check_options(_summary, "", {"target": config["target"]})
    out = Path(config["out"])
    check_results(out / "report.csv", b'"run","seeds","steps","return"', out / "report.png")
    runs = _finished_runs(Path(config["runs"]))
    by_seed: dict[str, dict[str, Config]] = defaultdict(dict)
    for label, (options, metrics) in zip(_labels([run[0] for run in runs]), runs, strict=True):
        if by_seed[label].setdefault(str(options.get("seed")), metrics) is not metrics:
            print(f"Left out a second run of {label} with seed={options.get('seed')}.")
    groups = {label: list(seeds.values()) for label, seeds in by_seed.items()}
    table = pd.DataFrame(
        [{"run": label, **_summary(seeds, config["target"])} for label, seeds in groups.items()]
    )
    print(table.to_string(index=False, float_format="{:.4g}".format, na_rep="-"))

    write_csv(table, out / "report.csv")
    print(f"Saved {out / 'report.csv'}")
    curves = {
        label: [metrics["curve"] for metrics in seeds]
        for label, seeds in groups.items()
        if seeds[0].get("env_steps")
    }
    if curves:
        plots.save_figure(plots.learning_curves(curves), out / "report.png")
        print(f"Saved {out / 'report.png'}")


def _finished_runs(folder: Path) -> list[tuple[Config, Config]]:
    """Options and metrics of every finished training run below a folder."""
    runs = []
    for path in sorted(folder.rglob("metrics.json")):
        if not (path.parent / CONFIG).exists():
            continue
        try:
            metrics = json.loads(path.read_bytes())
        except ValueError as error:
            raise VamlError(f"{path} is damaged ({error}). Restore or remove it.") from error
        if not isinstance(metrics, dict) or "model_parameters" not in metrics:
            continue
        if metrics["finished"]:
            runs.append((read_config(path.parent), metrics))
        else:
            print(f"Left out {path.parent}, which is unfinished.")
    if not runs:
        raise VamlError(f"There is no finished training run in {folder}. Check runs=.")
    return runs


def _labels(configs: list[Config]) -> list[str]:
    """Names made of the options in which runs differ. A choice's own defaults go unsaid."""
    flats = [flatten(config) | {"loss": "+".join(config["loss"])} for config in configs]
    values = defaultdict(set)
    for key in set().union(*flats):
        group, _, option = key.rpartition(".")
        for flat in flats:
            choice = None if option == "name" else flat.get(f"{group}.name")
            if key in flat or "model.name" in flat:  # A model-free baseline lacks most options.
                values[key, choice].add(str(flat.get(key)))
    differing = {key for (key, _), seen in values.items() if len(seen) > 1}
    differing -= {key for key in differing if key.startswith("loss.") and key.endswith(".name")}
    shown = sorted(key for key in differing if not key.startswith(_SAME_EXPERIMENT)) or ["loss"]
    given = [{key: flat[key] for key in shown if flat.get(key) not in (None, {})} for flat in flats]
    return [
        " ".join(f"{key.removesuffix('.name')}={value}" for key, value in options.items())
        or "defaults"
        for options in given
    ]


def _summary(seeds: list[Config], target: float | None) -> Config:
    returns = np.array([metrics.get("return", np.nan) for metrics in seeds])
    return {
        "seeds": len(seeds),
        "steps": max(metrics.get("env_steps", 0) for metrics in seeds),
        "return": returns.mean(),
        "interval": float(plots.interval(returns)) if len(seeds) > 1 else np.nan,
        "worst": returns.min(),
        "best": returns.max(),
        **({} if target is None else {"reached": int((returns >= target).sum())}),
        "value_error": np.mean([m["held_out"].get("value_error", np.nan) for m in seeds]),
    }

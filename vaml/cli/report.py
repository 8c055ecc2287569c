"""`vaml report`."""

import json
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from vaml import plots
from vaml.cli import markup
from vaml.cli.options import Config, among, check_options, default_options, flatten
from vaml.cli.runs import CONFIG, check_results, read_config
from vaml.data import write_csv
from vaml.data.summary import printable
from vaml.errors import VamlError
from vaml.folders import check_replaceable
from vaml.intervals import interquartile_mean, interval
from vaml.migrations import migrate_run
from vaml.storage import write_atomically

Tasks = dict[str, dict[str, list[Config]]]
"""The metrics of each seed, by task and then by method."""

_TASK = ("env", "data")
_AGENTS_OWN = {"env.history", "env.repeat", "env.time_left"}  # They leave the task as it is.
_SAME_EXPERIMENT = ("seed", "threads", "trainer", "evaluation", "logger", "vectorize")
_HEADS = {"report": b'"run","seeds","steps","return"', "report-iqm": b'"run","tasks","runs","iqm"'}
_MARKS = {".md": markup.MARK.encode(), ".tex": markup.MARK.encode(), ".pdf": b"/Creator (vaml)"}


def run(config: Config) -> None:
    check_options(_summary, "", {"target": config["target"]})
    out = Path(config["out"])
    earlier = [path for name, head in _HEADS.items() for path in _own_files(out / name, head)]
    tasks = _grouped(_finished_runs(Path(config["runs"])))
    table = pd.DataFrame(
        {"task": task, "run": method, **_summary(seeds, config["target"])}
        for task, methods in tasks.items()
        for method, seeds in methods.items()
    )
    curves = {
        task: {method: [seed["curve"] for seed in seeds] for method, seeds in online.items()}
        for task, methods in tasks.items()
        if (online := {name: seeds for name, seeds in methods.items() if seeds[0].get("env_steps")})
    }
    overall = _across_tasks(tasks, config["range"])

    for path in earlier:  # Some may have no successor, and would pass for part of this report.
        path.unlink(missing_ok=True)
    table = table if len(tasks) > 1 else table.drop(columns="task")
    _publish(table, plots.learning_curves(curves) if curves else None, out / "report")
    if len(overall):
        rows = {row[0]: row[-3:] for row in overall.itertuples(index=False)}
        label = "interquartile mean of normalised returns"
        print(f"\nThe {label}, with its 95% stratified bootstrap interval:")
        _publish(overall, plots.intervals_figure(rows, label), out / "report-iqm")


def _own_files(stem: Path, head: bytes) -> list[Path]:
    """The files that a table and its figure take. None of them may be the user's."""
    table, figure = stem.with_suffix(".csv"), stem.with_suffix(".png")
    check_results(table, head, figure)
    for path in (others := [stem.with_suffix(suffix) for suffix in _MARKS]):
        check_replaceable(path, "an earlier report", lambda x: _MARKS[x.suffix] in x.read_bytes())
    return [*others, figure, table]


def _publish(table: pd.DataFrame, figure: Figure | None, stem: Path) -> None:
    print(markup.as_text(table))
    write_csv(table, stem.with_suffix(".csv"))
    for suffix, text in {".md": markup.as_markdown(table), ".tex": markup.as_latex(table)}.items():
        with write_atomically(stem.with_suffix(suffix)) as file:
            file.write(text.encode())
    if figure:
        for suffix in (".png", ".pdf"):
            plots.save_figure(figure, stem.with_suffix(suffix))
    print(f"Saved {stem}.csv, .md, .tex{', .png, .pdf' if figure else ''}")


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
            runs.append((_options_of(path.parent), metrics))
        else:
            print(f"Left out {path.parent}, which is unfinished.")
    if not runs:
        raise VamlError(f"There is no finished training run in {folder}. Check runs=.")
    return runs


def _options_of(run: Path) -> Config:
    """With the defaults of those that were added since, so that old runs group with new ones."""
    config, usual = read_config(run), default_options("train")
    if "model" not in config:  # A model-free baseline's.
        return config
    migrate_run(config)
    groups = {group: usual[group] | config.get(group, {}) for group in ("env", "loop")}
    return usual | config | groups


def _grouped(runs: list[tuple[Config, Config]]) -> Tasks:
    """A task is an environment or a file. A method is what differs between the runs of one task."""
    names = [_task_name(options) for options, _ in runs]
    methods = _method_names([options for options, _ in runs], names)
    tasks: Tasks = {}
    seen = set()
    for task, method, (options, metrics) in zip(names, methods, runs, strict=True):
        if (identity := (task, method, str(options.get("seed")))) in seen:
            print(printable(f"Left out a second run of {task} {method}, seed={identity[2]}."))
        else:
            tasks.setdefault(task, {}).setdefault(method, []).append(metrics)
        seen.add(identity)
    return tasks


def _of_task(keys: Iterable[str]) -> list[str]:
    return [key for key in among(keys, _TASK) if key not in _AGENTS_OWN]


def _task_name(config: Config) -> str:
    """The environment's id, and the task's other options where they are not the defaults."""
    flat, usual = flatten(config), flatten(default_options("train"))
    changed = [key for key in _of_task(flat) if flat[key] not in (None, usual.get(key))]
    changed.sort(key="env.id".__ne__)
    return " ".join(f"{key}={flat[key]}" for key in changed).removeprefix("env.id=")


def _method_names(configs: list[Config], tasks: list[str]) -> list[str]:
    """Names made of the options in which a task's runs differ. A choice's defaults go unsaid."""
    flats = [flatten(config) | {"loss": "+".join(config["loss"])} for config in configs]
    keys, values = set().union(*flats), defaultdict(set)
    for key in keys.difference(_of_task(keys), among(keys, _SAME_EXPERIMENT)):
        group, _, option = key.rpartition(".")
        for flat, task in zip(flats, tasks, strict=True):
            choice = None if option == "name" else flat.get(f"{group}.name")
            if key in flat or "model.name" in flat:  # A model-free baseline lacks most options.
                values[key, task, choice].add(str(flat.get(key)))
    differing = {key for (key, _, _), seen in values.items() if len(seen) > 1}
    differing -= {key for key in differing if key.startswith("loss.") and key.endswith(".name")}
    shown = sorted(differing) or ["loss"]
    given = [{key: flat[key] for key in shown if flat.get(key) not in (None, {})} for flat in flats]
    return [
        " ".join(f"{key.removesuffix('.name')}={value}" for key, value in options.items())
        or "defaults"
        for options in given
    ]


def _summary(seeds: list[Config], target: float | None) -> Config:
    returns = _returns(seeds)
    margins = np.array([metrics.get("return_interval") for metrics in seeds], float)
    return {
        "seeds": len(seeds),
        "steps": max(metrics.get("env_steps", 0) for metrics in seeds),
        "return": returns.mean(),
        "interval": float(interval(returns)) if len(seeds) > 1 else np.nan,
        "worst": returns.min(),
        "best": returns.max(),
        "episode_interval": np.sqrt(np.mean(margins**2)),
        **({} if target is None else {"reached": int((returns >= target).sum())}),
        "value_error": np.mean([m["held_out"].get("value_error", np.nan) for m in seeds]),
    }


def _returns(seeds: list[Config]) -> np.ndarray:
    return np.array([metrics.get("return", np.nan) for metrics in seeds], float)


def _across_tasks(tasks: Tasks, ranges: Any) -> pd.DataFrame:
    """The interquartile mean of each method that has returns on every task that has any."""
    scores: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    played = {
        task: found
        for task, methods in tasks.items()
        if (found := {name: _returns(x) for name, x in methods.items() if "return" in x[0]})
    }
    if len(played) < 2:
        if ranges is not None:
            raise VamlError("range compares tasks, and fewer than two have returns. Leave it out.")
        return pd.DataFrame()
    for task, methods in played.items():
        low, high = _range_of(task, np.concatenate(list(methods.values())), ranges)
        for method, returns in methods.items():  # Where all runs tie, all are the best.
            scores[method][task] = 1 + (returns - high) / (high - low or 1)
    rows = []
    for method, by_task in scores.items():
        if missing := [task for task in played if task not in by_task]:
            print(printable(f"The mean across tasks leaves out {method}: no run on {missing[0]}."))
        else:
            each = list(by_task.values())
            rows.append([method, len(each), sum(map(len, each)), *interquartile_mean(each)])
    return pd.DataFrame(rows, columns=["run", "tasks", "runs", "iqm", "low", "high"])


def _range_of(task: str, returns: np.ndarray, ranges: Any) -> tuple[float, float]:
    """The returns that count as 0 and as 1: the user's, or else the task's worst and best."""
    if ranges is None:
        return returns.min(), returns.max()
    name = task.split()[0].rpartition(":")[2]
    match ranges.get(name) if isinstance(ranges, dict) else ranges:
        case [int() | float() as low, int() | float() as high] if -np.inf < low < high < np.inf:
            return low, high
    raise VamlError(
        f"range gives no lower and higher return for {name}. Write 'range=[0,1000]' for all "
        f"tasks, or 'range={{{name}:[0,1000],…}}' with every task."
    )

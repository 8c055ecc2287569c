"""The offline benchmark's results as tables."""

from collections.abc import Iterator

import pandas as pd

PEERS = ("iql", "td3bc", "cql")
FOUND = "vaml.comparison"


def summary(results: pd.DataFrame) -> str:
    columns = ["logged.return", *(f"{name}.return" for name in ("vaml", *PEERS))]
    columns += [f"{FOUND}.verdict", "vaml.cpu", "vaml.verdict_cpu"]
    table = results.set_index(["task", "level", "seed"]).filter(columns)
    lines = [table.to_string(float_format="{:.4g}".format, na_rep="")]
    if "vaml.return" in results:
        lines += _totals(results.dropna(subset="vaml.return"))
    return "\n".join(lines)


def _totals(cases: pd.DataFrame) -> Iterator[str]:
    def count(name: str, hits: pd.Series) -> str:
        return f"{name}: {hits.sum()} of {len(hits)}"

    def score(method: str) -> pd.Series:
        """0 for random play, and 100 for the controller without dither."""
        above = cases[f"{method}.return"] - cases["random"]
        return 100 * above / (cases["none"] - cases["random"])

    loss = (cases["logged.return"] - cases["vaml.return"]) / cases["logged.return"].abs()
    yield count("Worse than the logged controller by over 10%", loss > 0.1)
    yield f"Mean score: logged {score('logged').mean():.0f}, vaml {score('vaml').mean():.0f}"
    for peer in (name for name in PEERS if f"{name}.return" in cases):
        both = cases[f"{peer}.return"].notna()
        sides = [
            f"{name} {score(name)[both].mean():.0f} in {cases[f'{name}.cpu'][both].mean():.0f} s"
            for name in (peer, "vaml")
        ]
        yield f"Mean score on the {both.sum()} logs of {peer}: {', '.join(sides)}"

    for side, truth in [("logged", "truth"), ("policy", "vaml")]:
        for figure in ("mean", "cvar"):
            ends = cases[f"{FOUND}.{side}.{figure}_interval"].str
            holds = cases[f"{truth}.{figure}"].between(ends[0], ends[1])
            yield count(f"Intervals that hold the true {figure} ({side})", holds)
    gain = (cases["vaml.mean"] - cases["logged.mean"]) / cases["logged.mean"].abs()
    is_better = cases[f"{FOUND}.verdict"] == "better"
    yield count('"Better" where the policy is worse', is_better[gain < 0])
    yield count('"Better" where it gains over 20%', is_better[gain > 0.2])
    if "fqe.estimate" in cases:
        both, size = cases["fqe.estimate"].notna(), cases["vaml.mean"].abs()
        for name, column in [("fqe", "fqe.estimate"), ("vaml", f"{FOUND}.policy.mean")]:
            errors = ((cases[column] - cases["vaml.mean"]).abs() / size)[both]
            yield (
                f"Error of {name}'s mean on {both.sum()} logs: "
                f"mean {errors.mean():.1%}, median {errors.median():.1%}"
            )

"""The VAML paper's studies, against values computed independently of this library."""

import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.optimize import linprog

from scripts import suite
from scripts.control import ablation
from scripts.vaml_paper import aggregation, continuous, random_walk
from vaml.features import Aggregation
from vaml.losses import value_aware


@pytest.mark.parametrize(
    ("case", "cells", "parts", "expected"),
    [
        ("a", 3, 4, [5 / 4, 15 / 14]),
        ("b", 3, 4, [1 / 4, 1 / 7]),
        ("a", 10, 10, [2.4572580645161293, 2.392741935483871]),
    ],
)
def test_aggregation_costs(case, cells, parts, expected):
    truth = (1 + torch.arange(cells * parts) ** 2 % 11).double().view(1, cells, parts)
    found = aggregation.costs(truth / truth.sum(), aggregation.value_bounds(case, parts))
    assert found[:, 0].tolist() == pytest.approx(expected, abs=1e-8)


@pytest.mark.parametrize("case", aggregation.CASES)
def test_the_greedy_solver_matches_a_linear_programme(case):
    truth, bounds = aggregation.draw_truth(case, 1, 4, 5), aggregation.value_bounds(case, 5)
    spread, slack, target = (
        np.kron(np.eye(4), np.full((5, 1), 0.2)),
        -np.eye(20),
        truth.numpy().ravel(),
    )
    exact = linprog(
        np.r_[np.zeros(4), np.tile(bounds.numpy(), 4)],
        np.block([[spread, slack], [-spread, slack]]),
        np.r_[target, -target],
        [np.r_[np.ones(4), np.zeros(20)]],
        [1],
    )
    assert aggregation.costs(truth, bounds)[1].item() == pytest.approx(exact.fun, abs=1e-7)


@pytest.mark.parametrize(
    ("cells", "mle", "vaml", "adam"),
    [
        (3, 4.871669606708632, 2.366296128290608, 2.35241),
        (5, 3.6905022448628073, 6.901836066389905, 6.89145),
    ],
)
def test_random_walk_population_values(cells, mle, vaml, adam):
    rows = pd.DataFrame(random_walk.measure(4, cells, random_walk.TRUTH[None])).set_index("method")
    assert rows.value_error[["mle", "vaml"]].tolist() == pytest.approx([mle, vaml], abs=1e-6)
    assert rows.value_error["vaml_adam"] == pytest.approx(adam, abs=1e-2)
    assert rows.performance_loss.tolist() == pytest.approx([1.0536352867579666] * 4, abs=1e-6)


@pytest.mark.parametrize("fit", [random_walk.exact_mle, random_walk.exact_vaml])
def test_on_nested_partitions_both_methods_reach_zero_loss(fit):
    data, values = random_walk.outcomes(random_walk.TRUTH[None]), Aggregation(random_walk.STATES, 4)
    nested, crossing = (fit(data, Aggregation(random_walk.STATES, n), values) for n in (8, 5))
    assert value_aware(nested, data, values).mean() < 1e-20
    assert value_aware(crossing, data, values).mean() > 0.02


def test_under_exponential_noise_vaml_trades_weights_for_value():
    weights = torch.linspace(0.2, 2, 10).view(1, 1, 10)
    rows = pd.DataFrame(continuous.measure("exponential", weights, 10_000, [], 500))
    assert rows.c.tolist() == pytest.approx([4.2988, 1.1938], rel=0.06)
    assert rows.weight_error.tolist() == pytest.approx([0, 1.305], abs=0.1)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "options", "runs", "figure"),
    [
        (suite, "only=Offset tasks.OffsetPendulum.steps=[5,10]", 2, "suite_others"),
        (ablation, "only=^Pendulum tasks.Pendulum.steps=5", 6, "ablation"),
    ],
    ids=["suite", "ablation"],
)
def test_a_study_trains_each_run_once_and_draws_them(script, options, runs, figure, tmp_path):
    command = [sys.executable, "-m", script.__name__, *options.split(), "episodes=1", "seeds=[1]"]
    first, again = (subprocess.check_output([*command, f"out={tmp_path}"], text=True) for _ in "12")
    assert (first.count("Saved in"), again.count("Saved in")) == (runs, 0)
    assert (pd.read_csv(tmp_path / "results.csv")["return"] < 0).sum() == runs
    assert (tmp_path / f"{figure}.png").exists()

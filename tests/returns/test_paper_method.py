import json
from itertools import product
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from scipy.integrate import quad
from scipy.stats import kstest

from vaml.envs import make_env, run_episodes
from vaml.envs.gridworld import GridWorld
from vaml.errors import VamlError
from vaml.maxent import Atoms, Interval, JointDensity, NoFiniteSolution, factorise, fit_paper
from vaml.maxent.paper import evaluation

# Solved independently, by quadrature and root finding.
CASES = json.loads(Path(__file__).with_name("joint_density_cases.json").read_text())
CASES = {case["name"]: case for case in CASES}


def fitted(case):
    ((kind, values),) = case["support"].items()
    support = Interval(*values) if kind == "interval" else Atoms(values)
    return JointDensity(case["cell_of_state"], support).fit(case["states"], case["returns"])


def objective(cell_of_state, states, returns, support, beta):
    density = JointDensity(cell_of_state, support).fit(states, returns)
    nll = density.nll(torch.tensor(states), torch.tensor(returns)).mean().item()
    return beta * nll + density.bound(states, returns)


def play_gridworld(episodes):
    rng = np.random.default_rng(0)
    return run_episodes(lambda: make_env("vaml/GridWorld-v0"), lambda _: rng.integers(3), episodes)


@pytest.mark.parametrize("name", CASES)
def test_algorithm_1_matches_the_reference(name):
    case, density = CASES[name], fitted(CASES[name])
    states, returns = torch.tensor(case["states"]), torch.tensor(np.array(case["returns"]))

    def close(expected):
        return pytest.approx(expected, rel=1e-7, abs=1e-13)

    assert density.multipliers[:, 0].tolist() == close(case["multipliers"])
    assert density.nll(states, returns).mean().item() == close(case["nll"])
    means = density(torch.arange(len(case["cell_of_state"]))).mean.tolist()
    assert means == close([case["cell_means"][cell] for cell in case["cell_of_state"]])
    for form, bound in case["bounds"].items():
        assert density.bound(states, returns, 0.1, form) == close(bound)
    sums = evaluation.CellSums.of(np.array(case["cell_of_state"]), states.numpy(), returns.numpy())
    assert evaluation.rademacher(sums, density.support, "tight") >= case["rademacher_exact"]


def test_a_split_can_lower_the_norm_of_the_multipliers_against_lemma_2():
    parent, child = (fitted(CASES[name]).multipliers for name in ("lemma2_parent", "lemma2_child"))
    assert child.abs().sum() < parent.abs().sum() - 0.2


@pytest.mark.parametrize(
    ("support", "cells", "states", "returns"),
    [
        ((0, 1), [0], [0, 0], [1, 1]),
        ((0, 1), [0, 1], [0], [0.4]),
        ((-2, -1), [0, 1], [0], [-1.5]),
        ((-1, 1), [0, 1], [0, 1], [-1, 1]),
    ],
)
def test_no_finite_solution_is_recognised_before_solving(
    support, cells, states, returns, monkeypatch
):
    monkeypatch.delattr(evaluation, "solve")
    with pytest.raises(NoFiniteSolution):
        JointDensity(cells, Interval(*support)).fit(states, returns)


@pytest.mark.parametrize("multiplier", [0, 1e-7, 0.066, 0.067, -3, 40])
def test_the_closed_form_agrees_with_quadrature(multiplier):
    mass, first, second = (
        quad(lambda g, k=k: g**k * np.exp(multiplier * g), -1, 2, epsrel=1e-13)[0] for k in range(3)
    )
    expected = np.log(mass), first / mass, second / mass - (first / mass) ** 2
    found = Interval(-1, 2).tilt(np.array([multiplier], float))
    np.testing.assert_allclose(np.ravel(found), expected, rtol=1e-9)


@pytest.mark.parametrize("seed", range(30))
def test_newton_meets_the_constraints_at_any_scale(seed):
    rng = np.random.default_rng(seed)
    scale, cells = 10 ** rng.uniform(-6, 6), rng.integers(1, 20)
    low = scale * rng.uniform(-3, 3)
    support = Interval(low, low + scale) if seed % 2 else Atoms(low + scale * np.linspace(0, 1, 9))
    states = np.r_[np.arange(cells), rng.integers(cells, size=50)]
    returns = low + scale * rng.beta(*rng.uniform(0.05, 3, 2), len(states)).clip(1e-6, 1 - 1e-6)
    multipliers = JointDensity(np.arange(cells), support).fit(states, returns).multipliers
    log_partitions, means, _ = support.tilt(multipliers.numpy(force=True)[:, 0])
    masses = torch.tensor(log_partitions).softmax(0).numpy()
    moments = np.bincount(states, returns) / len(states)
    np.testing.assert_allclose(masses * means, moments, atol=1e-9 * scale)


@pytest.mark.parametrize(("count", "parts"), [(6, 2), (5, 2), (5, 3), (6, 3)])
def test_algorithm_2_takes_the_best_balanced_split(count, parts):
    rng, support = np.random.default_rng(count + parts), Interval(-1, 1, nodes=32)
    states = rng.integers(count, size=60)
    returns = rng.uniform(-0.7, 0.7, count)[states] + rng.uniform(-0.2, 0.2, 60)
    balanced = [
        labels
        for labels in product(range(parts), repeat=count)
        if labels[0] == 0 and np.ptp(np.bincount(labels, minlength=parts)) <= 1
    ]
    least = min(objective(labels, states, returns, support, 2000) for labels in balanced)
    _, found = factorise(states, returns, count, support, parts=parts, beta=2000, max_splits=1)
    assert 2000 * found.nll + found.bound == pytest.approx(least)
    assert objective(found.cell_of_state, states, returns, support, 2000) == pytest.approx(least)


def test_large_cells_split_in_order_of_return():
    means = np.random.default_rng(0).permutation(np.linspace(-0.9, 0.9, 40))
    states = np.arange(40).repeat(20)
    path = factorise(states, means[states], 40, Interval(-1, 1), max_splits=1)
    assert np.array_equal(path[-1].cell_of_state, means > 0)


def test_beta_decides_whether_the_gridworld_splits_into_its_floors():
    episodes = play_gridworld(300)
    assert len(fit_paper(episodes, 0.98, beta=3).counts) == 1
    cells = fit_paper(episodes, 0.98, beta=152).cell(np.arange(16))
    assert cells.tolist() == [0] * 8 + [1] * 8


def test_the_papers_mean_changes_with_a_shift_of_the_returns():
    means = []
    for shift in (0, 10):
        density = JointDensity([0, 1], Interval(shift - 1, shift + 1))
        density.fit([0, 1], np.array([-0.442, 0.442]) + shift)
        means.append((density(torch.arange(2)).mean - shift).tolist())
    assert means == [pytest.approx(pair, abs=1e-3) for pair in ([-0.442, 0.442], [-0.002, 0.001])]


@pytest.mark.parametrize("option", [{"parts": 1}, {"beta": 0}, {"delta": 1}, {"bound": "loose"}])
def test_bad_options_are_named(option):
    with pytest.raises(VamlError, match=next(iter(option))):
        factorise([0, 1], [0.1, 0.2], 2, Interval(0, 1), **option)


def test_gridworld_is_a_gymnasium_environment_with_the_stated_distribution():
    check_env(gymnasium.make("vaml/GridWorld-v0").unwrapped, skip_render_check=True)
    episodes = play_gridworld(2000)
    firsts, lasts = np.flatnonzero(np.roll(episodes.ends, 1)), np.flatnonzero(episodes.ends)
    returns = 0.98 ** (lasts - firsts) * episodes.rewards[lasts]
    for floor in (0, 1):
        samples = returns[episodes.observations[firsts] // 8 == floor]
        distribution = kstest(
            samples, lambda g, state=8 * floor: GridWorld().return_cdf(g, 0.98)[state]
        )
        assert distribution.pvalue > 0.001
    grid = np.linspace(0, 1, 4001)
    mean = np.trapezoid(1 - GridWorld().return_cdf(grid, 0.98)[8], grid)
    assert mean == pytest.approx(0.4421752, abs=1e-6)

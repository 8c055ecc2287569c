import numpy as np
import pytest
import torch
from scipy.integrate import quad
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn

from vaml.errors import VamlError
from vaml.maxent import (
    Atoms,
    CellDensity,
    Histogram,
    Interval,
    JointDensity,
    Legendre,
    Moments,
    NoFiniteSolution,
    ReturnDensity,
    ReturnDistribution,
)
from vaml.maxent.atoms import hats
from vaml.training.return_learner import train_density

SUPPORT = Interval(-1, 1, nodes=64)


@pytest.fixture
def samples():
    rng = np.random.default_rng(0)
    states = rng.integers(4, size=400)
    returns = 2 * rng.beta(1 + states, 4 - states) - 1
    return torch.tensor(states), torch.tensor(returns)


def halves(states):
    return states // 2


def test_distribution_statistics_by_hand():
    distribution = ReturnDistribution(
        torch.tensor([-2.0, 0, 1, 5]), torch.tensor([[0.1, 0.4, 0.5, 0]])
    )
    assert [distribution.mean.item(), distribution.variance.item()] == pytest.approx([0.3, 0.81])
    assert [distribution.cdf(x).item() for x in (-3, 0, 0.5, 9)] == pytest.approx([0, 0.5, 0.5, 1])
    assert [distribution.icdf(level).item() for level in (0, 0.05, 0.3, 0.9, 1)] == [
        -2,
        -2,
        0,
        1,
        1,
    ]
    assert [distribution.cvar(level).item() for level in (0.05, 0.2, 1)] == pytest.approx(
        [-2, -1, 0.3]
    )
    assert set(distribution.sample((500,)).flatten().tolist()) == {-2, 0, 1}


@pytest.mark.parametrize(
    "statistics",
    [Moments(1), Moments(4), Legendre(6, SUPPORT), Histogram(4, SUPPORT)],
    ids=lambda statistics: type(statistics).__name__,
)
def test_newton_matches_every_statistic_and_the_mean(statistics, samples):
    states, returns = samples
    distributions = CellDensity(halves, 2, statistics, SUPPORT).fit(states, returns)(
        torch.tensor([0, 2])
    )
    for cell in (0, 1):
        own = returns[halves(states) == cell]
        torch.testing.assert_close(
            distributions.probs[cell] @ statistics(distributions.atoms), statistics(own).mean(0)
        )
        torch.testing.assert_close(distributions.mean[cell], own.mean())


def test_two_moments_on_a_wide_interval_give_the_normal_density():
    returns = np.random.default_rng(0).normal(1000, 20, 200)
    states = np.zeros(200, int)
    density = CellDensity(nn.Identity(), 1, Moments(2), Interval(800, 1200)).fit(states, returns)
    normal = torch.distributions.Normal(*torch.tensor(np.array([returns.mean(), returns.std()])))
    nll = density.nll(torch.tensor(states), torch.tensor(returns))
    torch.testing.assert_close(nll, -normal.log_prob(torch.tensor(returns)))


def test_a_density_integrates_to_one(samples):
    density = CellDensity(halves, 2, Legendre(5, SUPPORT), SUPPORT).fit(*samples)

    def pdf(g):
        return (-density.nll(torch.tensor([3]), torch.tensor(np.array([g])))).exp().item()

    assert quad(pdf, -1, 1)[0] == pytest.approx(1)


def test_the_defaults_histograms_are_the_max_ent_solution(samples):
    returns, support = samples[1], Atoms(np.linspace(-1, 1, 9))
    states = torch.zeros(len(returns), dtype=torch.long)
    density = CellDensity(nn.Identity(), 1, Histogram(8, support), support).fit(states, returns)
    histogram = hats(returns.numpy(), support.points).toarray().mean(0)
    np.testing.assert_allclose(density(states[0]).probs.detach(), histogram, atol=1e-10)


@pytest.mark.parametrize(
    ("statistics", "returns"),
    [(Moments(1), [1, 1]), (Moments(2), [0.3, 0.3]), (Histogram(4, SUPPORT), [-0.9, 0.9])],
)
def test_a_prior_rescues_data_without_a_finite_solution(statistics, returns):
    density = CellDensity(nn.Identity(), 2, statistics, SUPPORT)
    with pytest.raises(NoFiniteSolution, match="cell 0"):
        density.fit([0, 0], returns)
    means = density.fit([0, 0], returns, prior=1)(torch.arange(2)).mean
    assert means.tolist() == pytest.approx([sum(returns) / 3, 0], abs=1e-9)


def test_a_return_off_the_support_is_named():
    with pytest.raises(VamlError, match=r"7\.0 in row 1"):
        CellDensity(nn.Identity(), 1, Moments(1), SUPPORT).fit([0, 0], [0, 7])


@pytest.mark.parametrize("kind", ["paper", "cells", "network"])
def test_minibatches_agree_with_newton(kind, samples, tmp_path):
    torch.manual_seed(0)
    statistics = Legendre(2, SUPPORT)

    def exact():
        if kind == "paper":
            return JointDensity([0, 0, 1, 1], SUPPORT)
        return CellDensity(nn.Identity(), 4, statistics, SUPPORT)

    network = nn.Sequential(nn.Embedding(4, 8), nn.Tanh(), nn.Linear(8, 2))
    learned = ReturnDensity(network, statistics, SUPPORT) if kind == "network" else exact()
    rate = 0.05 if kind == "network" else 0.3
    train_density(learned, *samples, tmp_path, steps=200, batch_size=200, learning_rate=rate)

    solved, states = exact().fit(*samples), torch.arange(4)
    assert (learned(states).probs - solved(states).probs).abs().sum(1).max() < 0.02
    logged = EventAccumulator(str(tmp_path / "version_0")).Reload().Scalars("returns/nll")
    final = np.mean([event.value for event in logged[-20:]])
    assert final == pytest.approx(solved.nll(*samples).mean().item(), abs=0.02)


@pytest.mark.parametrize("returns", [np.linspace(0, 1, 1000) ** 2, np.full(500, 0.5)])
def test_a_histogram_may_be_finer_than_the_quadrature(returns):
    support, count = Interval(0, 1), len(returns)
    density = CellDensity(nn.Identity(), 1, Histogram(400, support), support)
    distribution = density.fit(np.zeros(count, int), returns, prior=1)(torch.tensor(0))
    edges = np.linspace(0, 1, 401)
    wanted = (hats(returns, edges).sum(0)[1:-1] + 1 / 400) / (count + 1)
    found = distribution.probs.detach().numpy() @ hats(distribution.atoms.numpy(), edges)
    np.testing.assert_allclose(found[1:-1], wanted, atol=1e-9)


def test_quadrature_in_pieces_is_exact_for_a_bent_polynomial():
    support = Interval(-1, 3, nodes=8).in_pieces(4)
    assert support.weights @ abs(support.points) ** 5 == pytest.approx((1 + 3**6) / 6)


def test_a_prior_rescues_returns_beyond_the_last_node():
    density = CellDensity(nn.Identity(), 1, Moments(1), SUPPORT)
    density.fit(np.zeros(10_000, int), np.ones(10_000), prior=1)
    assert density(torch.tensor(0)).mean.item() == pytest.approx(1, abs=1e-3)

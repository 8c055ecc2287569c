import numpy as np
import pytest
import torch
from scipy import integrate, stats
from toys import box, discrete

from vaml.distributions import Finite, Piecewise, Product, draw, gaussian
from vaml.features import RBF, Aggregation, Fourier, Grid, History, Polynomial, expect
from vaml.features.values import weights_behind

MEAN, SCALE = torch.tensor([0.3, -0.8]), torch.tensor([0.7, 0.4])


@pytest.mark.parametrize(
    "make", [lambda c: Polynomial(c, 4), Fourier, RBF, lambda c: Grid(c, 4)], ids=range(4)
)
def test_closed_forms_match_quadrature(make):
    features = make(box(2))
    features.calibrate(torch.randn(50, 2) * 1.5 + 0.2)
    nodes = torch.linspace(-7, 7, 160 if features.smooth else 1500)
    weights = torch.tensor(stats.norm.pdf(nodes), dtype=torch.float32)
    weights = torch.outer(weights, weights).flatten() / weights.sum() ** 2
    integral = weights @ features(MEAN + SCALE * torch.cartesian_prod(nodes, nodes))
    exact = expect(features, gaussian(MEAN, SCALE))
    torch.testing.assert_close(
        exact.mean, integral, atol=1e-4 if features.smooth else 4e-3, rtol=1e-3
    )
    assert not exact.variance.any()


def test_finite_expectations_are_sums():
    codec, logits = discrete(4), torch.randn(3, 4)
    distribution, probs = Finite(logits, codec, codec.enumerate()), logits.softmax(-1)
    torch.testing.assert_close(
        expect(lambda x: x[:, 0] ** 2, distribution).mean[:, 0],
        probs @ torch.tensor([0.0, 1, 4, 9]),
    )
    torch.testing.assert_close(
        expect(Aggregation(codec, 2), distribution).mean, probs.view(3, 2, 2).sum(-1)
    )


@pytest.mark.parametrize("smooth", [True, False])
def test_sampled_squared_error_and_its_gradient_are_unbiased(smooth):
    exact = Polynomial(box(2)) if smooth else Grid(box(2), 3)

    def opaque(states):
        return exact(states)

    opaque.smooth = smooth
    target, results = exact(torch.tensor([1.0, 0.0])), []
    for features, rows in [(exact, 1), (opaque, 400_000)]:
        parameters = torch.stack([MEAN, SCALE]).requires_grad_()
        mean, scale = parameters[:, None].expand(2, rows, 2)
        loss = expect(features, gaussian(mean, scale), samples=2).squared_error(target).mean()
        results.append((loss, *torch.autograd.grad(loss, parameters)))
    torch.testing.assert_close(*results, atol=0.03, rtol=0.01)


def test_a_product_passes_gradients_to_both_kinds_of_part():
    mean, logits = (
        torch.tensor([0.5], requires_grad=True),
        torch.tensor([0.2, -0.2], requires_grad=True),
    )
    head, rows = discrete(2), 200_000
    parts = [
        gaussian(mean.expand(rows, 1), torch.ones(1)),
        Finite(logits.expand(rows, 2), head, head.enumerate()),
    ]
    sampled = expect(lambda x: x[:, 0] * x[:, 1], Product(parts)).mean.mean()
    exact = mean[0] * logits.softmax(0)[1]
    gradients = [torch.autograd.grad(value, [mean, logits]) for value in (sampled, exact)]
    torch.testing.assert_close(*gradients, atol=0.01, rtol=0)


def test_piecewise_density_integrates_to_one_and_has_its_moments():
    distribution = Piecewise(torch.randn(1, 5).double(), *torch.tensor([[-1.0], [0.5]]).double())

    def moment(power):
        def integrand(x):
            return x**power * distribution.log_prob(torch.tensor([x]).double()).exp().item()

        return integrate.quad(integrand, -20, 20, points=np.arange(-1, 2, 0.5))[0]

    assert moment(0) == pytest.approx(1)
    assert [distribution.moment(k).item() for k in (1, 2, 3)] == pytest.approx(
        [moment(k) for k in (1, 2, 3)]
    )
    assert distribution.variance.item() == pytest.approx(moment(2) - moment(1) ** 2)
    closed = expect(Polynomial(box(1), 3), distribution).mean
    for draws in (
        distribution.sample((200_000,)),
        draw(distribution, torch.randn(200_000, 1).double()),
    ):
        torch.testing.assert_close(
            Polynomial(box(1), 3)(draws).mean(0), closed, atol=0.05, rtol=0.02
        )


def test_history_keeps_past_values():
    value = torch.nn.Linear(1, 1, bias=False).requires_grad_(False)
    history = History(value, 3)
    for weight in (1.0, 2.0, 3.0, 4.0):
        history.remember(value)
        value.weight.fill_(weight)
    assert history(value, torch.ones(1, 1)).tolist() == [[2.0, 3.0, 4.0]]


def test_the_weights_behind_a_function_are_found_wherever_it_keeps_them():
    layer, fixed = torch.nn.Linear(2, 1), torch.ones(1)
    found = weights_behind(layer(torch.ones(3, 2)).tanh() * fixed)
    assert {id(weights) for weights in found} == {id(layer.weight), id(layer.bias)}
    assert weights_behind(fixed) == []

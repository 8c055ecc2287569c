import subprocess
import sys

import pytest
import torch
from toys import Known, box, discrete, fit, transitions

from vaml import VamlError
from vaml.data import Successors
from vaml.distributions import Finite
from vaml.features import Aggregation, Fourier, Polynomial
from vaml.losses import Term, anchored, likelihood, multi_step, outside, vagram, value_aware
from vaml.losses import box as box_loss
from vaml.models import FiniteExponential, Gaussian


def table(states, actions=1, **options):
    codec = discrete(states)
    return FiniteExponential(codec, discrete(actions), Aggregation(codec), gain=1.0, **options)


def from_state_zero(next_states):
    zeros = torch.zeros(len(next_states), 1)
    return transitions(zeros, zeros, next_states.float()[:, None])


def test_value_aware_on_small_numbers():
    model = Known(box(1), box(1), lambda x, a: x + a, scale=0.5, offsets=(0.0, 1.0))
    ones = torch.ones(2, 1)
    batch = transitions(ones, ones, 3 * ones, terminated=torch.tensor([False, True]))
    # Member 0: (2 - 3)² + (4.25 - 9)². Member 1: (3 - 3)² + (9.25 - 9)².
    assert value_aware(model, batch, Polynomial(box(1))).tolist() == [[23.5625, 0], [0.0625, 0]]


def test_the_sampled_loss_recovers_the_true_spread():
    states = torch.rand(20_000, 1) * 2 - 1
    data = transitions(states, 0 * states, 0.5 * states + 0.6 * torch.randn_like(states))
    model = Gaussian(box(1), box(1), width=16)
    model.calibrate(data)

    def features(x):  # A plain function, so that no closed form applies.
        return torch.cat([x, x**2], -1)

    fit(model.parameters(), lambda: value_aware(model, data.sample(512), features), 500)
    assert model(data.states, data.actions).stddev.mean().item() == pytest.approx(0.6, rel=0.1)


def test_gradients_match_theorem_1_and_equation_14():
    states, actions = discrete(6), discrete(2)
    inputs, statistics = Fourier(states, 3), Aggregation(states, 4)
    model = FiniteExponential(states, actions, inputs, statistics, gain=1.0)
    weight = model.natural.weight
    torch.nn.init.normal_(weight)
    x, a, y = (torch.randint(count, (9, 1)).float() for count in (6, 2, 6))
    values = torch.randn(6, 5)
    # φ'(x' | x, a) for every row and x', as in equation 13.
    joint = torch.einsum(
        "nf,na,sc->nsfac", inputs(x), torch.eye(2)[a[:, 0].long()], statistics(states.enumerate())
    ).flatten(2)
    probs, real = (joint @ weight.detach().flatten()).softmax(-1), y[:, 0].long()
    mean_joint, mean_values = torch.einsum("ns,nsw->nw", probs, joint), probs @ values
    covariance = torch.einsum("ns,sf,nsw->nfw", probs, values, joint - mean_joint[:, None])
    theorem = 2 * torch.einsum("nf,nfw->w", mean_values - values[real], covariance) / 9
    equation = (mean_joint - joint[range(9), real]).mean(0)

    for loss, expected in [(value_aware, theorem), (likelihood, equation)]:
        rows = loss(model, transitions(x, a, y), lambda s: values[s[:, 0].long()])
        torch.testing.assert_close(torch.autograd.grad(rows.mean(), weight)[0].flatten(), expected)


@pytest.mark.parametrize("loss", [value_aware, vagram, multi_step])
def test_a_live_critic_drives_the_model_and_is_not_trained(loss):
    critic, model = torch.nn.Linear(2, 1), Gaussian(box(2), box(1), members=2)
    batch = transitions(torch.randn(8, 2), torch.randn(8, 1), torch.randn(8, 2))
    rows = loss(model, batch, lambda states: critic(states)[:, 0])
    rows.mean().backward()
    assert rows.shape == (2, 8)
    assert model.network.last.grad.any()
    assert critic.weight.grad is None


def test_vagram_weights_each_error_by_the_slope():
    model = Known(box(2), box(1), lambda x, a: x)
    batch = transitions(torch.zeros(1, 2), torch.zeros(1, 1), torch.tensor([[1.0, -2.0]]))
    with torch.inference_mode():
        loss = vagram(model, batch, lambda x: 3 * x[:, 0] + x[:, 1] ** 2)
    assert loss.item() == pytest.approx((3 * 1) ** 2 + (4 * 2) ** 2)


def test_multi_step_weighs_an_error_by_what_it_leads_to():
    ones = torch.ones(2, 1)
    batch = transitions(ones, 0 * ones, 3 * ones, terminated=torch.tensor([False, True]))
    model = Known(box(1), box(1), lambda x, a: 2 * x)  # Off by 1, then 2, then 4.
    loss = multi_step(model, batch, lambda x: x, horizon=3)
    assert (3 * loss[0]).tolist() == pytest.approx([1 + 4 + 16, 0], abs=1e-2)


def test_multi_step_on_a_finite_model_is_stationary_at_the_truth():
    model, values = table(3), torch.tensor([0.0, 1.0, 3.0])
    moves = torch.nn.init.normal_(model.natural.weight)[0].detach().softmax(-1)

    def slope(distribution):
        data = from_state_zero(distribution.multinomial(200_000, replacement=True))
        loss = multi_step(model, data, lambda x: values[x[:, 0].long()], horizon=2).mean()
        return torch.autograd.grad(loss, model.natural.weight)[0].abs().max()

    assert slope(moves[0]) < 0.02 < 0.2 < slope(torch.tensor([0, 0, 1.0]))


@pytest.mark.parametrize("loss", [likelihood, value_aware, anchored, multi_step, vagram])
def test_actions_that_react_to_the_noise_bias_no_loss(loss):
    """x' = x + a + ε under a ≈ -x, in one long episode."""
    states, actions = [torch.zeros(1)], []
    for noise, dither in torch.randn(8000, 2, 1):
        actions.append(-states[-1] + 0.3 * dither)
        states.append(states[-1] + actions[-1] + noise)
    data = transitions(torch.stack(states[:-1]), torch.stack(actions), torch.stack(states[1:]))
    slopes = torch.zeros(2, requires_grad=True)
    model = Known(box(1), box(1), lambda x, a: slopes[0] * x + slopes[1] * a, scale=1.0)
    term = Term(loss)
    term.prepare(model, data)
    fit([slopes], lambda: term(model, data.sample(2000), lambda x: x), 400, 0.05)
    assert slopes.tolist() == pytest.approx([1, 1], abs=0.12)


def test_the_anchor_fits_what_the_value_ignores_and_its_spread():
    states, actions = torch.randn(4000, 2), torch.randn(4000, 1)
    data = transitions(states, actions, states + actions + 0.3 * torch.randn(4000, 2))
    model, term = Gaussian(box(2), box(1), width=16), Term(anchored)
    model.calibrate(data)
    term.prepare(model, data)
    fit(model.parameters(), lambda: term(model, data.sample(256), lambda x: x[:, 0]), 500)
    distribution = model(data.states, data.actions)
    assert (distribution.mean - states - actions)[0, :, 1].std() < 0.06
    assert distribution.stddev[0, :, 1].mean().item() == pytest.approx(0.3, rel=0.1)


def test_box_loss_is_equation_26():
    codec, distribution = discrete(4), torch.tensor([[0.1, 0.2, 0.3, 0.4]])
    zero = torch.zeros(1, 1)
    known = Successors(
        zero, zero, Finite(distribution.log(), codec, codec.enumerate()), torch.tensor([torch.inf])
    )
    loss = box_loss(table(4), known, Aggregation(codec), bounds=[1, 2, 3, 4])
    assert loss.item() == pytest.approx(0.15 + 2 * 0.05 + 3 * 0.05 + 4 * 0.15)


def test_the_paired_outside_supremum_has_the_right_minimiser():
    # The truth has φ = (±1, 0), and the model's mean is (t, 1 - t): the best t is 1/2, and
    # single draws would give 0. Each of many pairs is drawn only twice.
    values, codec = torch.tensor([[1.0, 0], [-1, 0], [0, 1]]), discrete(3)
    actions = torch.arange(4000.0).repeat(2)[:, None]
    data = transitions(0 * actions, actions, torch.randint(2, (8000, 1)).float())
    outcomes = Successors.repeated(data, codec)

    def loss(t):
        logits = torch.tensor([t, 0, 1 - t]).log().expand(1, 4000, 3)
        model = lambda *_: Finite(logits, codec, codec.enumerate())  # noqa: E731
        return outside(model, outcomes, lambda x: values[x[:, 0].long()]).mean().item()

    assert [loss(t) for t in (0.0, 0.25, 0.5, 1.0)] == pytest.approx([1, 0.625, 0.5, 1], abs=0.05)


@pytest.mark.parametrize("loss", [box_loss, outside])
def test_suprema_refuse_single_draws(loss):
    with pytest.raises(VamlError, match="draws"):
        loss(table(3), from_state_zero(torch.arange(3)), Aggregation(discrete(3)))


def test_outcomes_need_repeats():
    states = torch.arange(3.0)[:, None]
    for codec, message in [(discrete(3), "comes up 2 times"), (box(1), "finite observations")]:
        with pytest.raises(VamlError, match=message):
            Successors.repeated(transitions(states, 0 * states, states), codec)


def test_a_loss_imports_neither_lightning_nor_hydra():
    code = "import sys, vaml.losses; print({'lightning', 'hydra', 'omegaconf'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"

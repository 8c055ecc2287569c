"""A user's tensors, models and functions are converted or refused where they enter."""

import pytest
import torch
from torch.distributions import Normal
from toys import Known, box, discrete, transitions

import vaml
from vaml.losses import Term, likelihood, vagram, value_aware
from vaml.models import Gaussian
from vaml.training import WorldLearner


def steps():
    states, ends = torch.randn(8, 2), torch.arange(8) % 4 == 3
    return transitions(states, torch.arange(8.0)[:, None] % 3, states + 1, torch.randn(8), ends)


def losses(model, batch):
    torch.manual_seed(1)
    each = [loss(model, batch, lambda x: x[:, 0]) for loss in (value_aware, likelihood, vagram)]
    return [*each, vaml.World(model).head_loss(batch)]


@pytest.mark.parametrize(
    "change",
    [
        lambda b: b._replace(terminated=b.terminated[:, None], rewards=b.rewards[:, None]),
        lambda b: b._replace(terminated=b.terminated.float(), actions=b.actions[:, 0].long()),
        lambda b: b._replace(states=b.states.double(), next_states=b.next_states.numpy()),
        lambda b: b._asdict(),
    ],
)
def test_a_batch_whose_meaning_is_plain_is_converted(change):
    model, batch = Gaussian(box(2), discrete(3)), steps()
    torch.testing.assert_close(losses(model, change(batch)), losses(model, batch))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"actions": torch.eye(3)[torch.arange(8) % 3]}, r"actions .* \[8, 1\].*not one-hot"),
        ({"next_states": torch.zeros(1, 2)}, r"next_states .* \[8, 2\]"),
        ({"terminated": torch.full([8], 0.99)}, "true and false"),
    ],
)
def test_any_other_is_refused(change, message):
    with pytest.raises(vaml.VamlError, match=message):
        value_aware(Gaussian(box(2), discrete(3)), steps()._replace(**change), lambda x: x)


@pytest.mark.parametrize(
    "change", [{"actions": torch.arange(8.0)}, {"rewards": torch.arange(3.0, -5, -1).log()}]
)
def test_a_datasets_values_are_checked(change):
    with pytest.raises(vaml.VamlError, match=f"Row 3 of {next(iter(change))}"):
        vaml.World(Gaussian(box(2), discrete(3))).calibrate(steps()._replace(**change))


def test_a_model_of_the_wrong_shape_is_refused_at_the_start():
    model = Known(box(2), box(1), lambda x, a: x[..., :1])
    with pytest.raises(vaml.VamlError, match=r"batch shape \[1, 3\] and event shape \[2\]"):
        WorldLearner(vaml.World(model), Term(likelihood))
    for wrong in (model, lambda x, a: x):
        with pytest.raises(vaml.VamlError, match=r"Distribution over next states \[8, 2\]"):
            likelihood(wrong, steps())


def test_a_plain_normal_counts_as_one_over_whole_states():
    batch = steps()
    expected = -2 * Normal(0, 1).log_prob(torch.tensor(1.0)) * ~batch.terminated
    torch.testing.assert_close(likelihood(lambda x, a: Normal(x, 1.0), batch), expected)


def test_functions_of_the_wrong_shape_are_refused():
    model = Gaussian(box(2), discrete(3))
    with pytest.raises(vaml.VamlError, match=r"critic must return a tensor of shape \[3\]"):
        Term(value_aware, torch.sum).prepare(model, steps())
    with pytest.raises(vaml.VamlError, match=r"reward function must return a tensor of shape"):
        vaml.World(model, lambda x, a, y: x).head_loss(steps())

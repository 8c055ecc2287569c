import pytest
import torch
from toys import box, discrete, fit, transitions

from vaml.affine import affine
from vaml.features.relevance import aim_lasso, relevance
from vaml.networks import Network
from vaml.optimiser import adam
from vaml.scales import Scale, upper_spread


@pytest.mark.parametrize("members", [(), (3,)])
@pytest.mark.parametrize(("rows", "outputs"), [(5, 120), (400, 120), (600, 6)])
def test_layers_of_every_shape_match_plain_torch(members, rows, outputs):
    shapes = [(rows, 100), (*members, 100, outputs), (*members, 1, outputs)]
    inputs, weight, bias = arguments = [(torch.randn(s) / 4).requires_grad_() for s in shapes]
    plain, fast = torch.nn.functional.silu(inputs @ weight + bias), affine(*arguments, silu=True)
    found, expected = (torch.autograd.grad(x.square().sum(), arguments) for x in (fast, plain))
    torch.testing.assert_close(found, expected, atol=1e-3, rtol=1e-4)
    with torch.no_grad():
        torch.testing.assert_close(affine(*arguments, silu=True), plain)


def crowd(rows=2000):
    """Coordinate 0 is steered, 1 pushes it, 2 sets the reward, and 37 more only wander."""
    states, actions = torch.randn(rows, 40), torch.rand(rows, 1) * 2 - 1
    next_states = (states @ torch.randn(40, 40) / 3).sin()
    next_states[:, 0] = states[:, 0] + actions[:, 0] + states[:, 1] + 0.1 * torch.randn(rows)
    return transitions(states, actions, next_states, states[:, 2] + 0.1 * torch.randn(rows))


def test_relevant_coordinates_are_steered_or_drive_what_is():
    assert relevance(crowd(), box(40), box(1)).tolist() == [1] * 3 + [0] * 37
    assert relevance(crowd(60), box(40), box(1)).tolist() == [1] * 40


def test_a_coordinate_that_only_ends_episodes_is_relevant():
    data = crowd()
    found = relevance(data._replace(terminated=data.states[:, 7] > 1.5), box(40), box(1))
    assert found.nonzero().flatten().tolist() == [0, 1, 2, 7]


def test_the_lasso_weeds_out_inputs_that_do_not_matter_but_not_one_that_the_test_missed():
    network, data = Network([box(40)], 1, sparsity=4.0, width=128), crowd()
    aim_lasso(network, data, box(40), box(1))
    optimizer = adam(network, 0.002)
    for _ in range(1000):
        rows = data.sample(64).states
        optimizer.zero_grad()
        (network(rows)[:, 0] - rows[:, 0].tanh() - rows[:, 9]).square().mean().backward()
        optimizer.step()
    norms = network.first.norm(dim=1)
    assert min(norms[0], norms[9]) > 10 * norms[10:].mean()


@pytest.mark.parametrize("members", [None, 2])
def test_calibrating_a_trained_network_changes_no_output(members):
    network = Network([box(3), discrete(4)], 2, members=members, layer_norm=True)
    torch.nn.init.normal_(network.last)
    inputs = torch.randn(20, 3), torch.randint(4, (20, 1)).float()
    before = network(*inputs)
    network.calibrate(5 + 7 * inputs[0], inputs[1])
    assert network.scale.min() > 4
    torch.testing.assert_close(network(*inputs), before, atol=1e-4, rtol=1e-4)


def test_a_scale_learns_the_mean_of_skewed_targets():
    targets = -(2 * torch.randn(4000)).exp()
    scale, output = Scale(), torch.zeros(1, requires_grad=True)
    scale.aim(upper_spread(targets))
    fit([output], lambda: scale.loss(output, targets), 1000, 0.5)
    assert scale(output).item() == pytest.approx(targets.mean().item(), rel=0.01)


@pytest.mark.parametrize(
    ("values", "expected"),
    [([0, 0, 0, 0, 2], [0, 2]), ([0, 2, 2, 2, 2], [2, 2]), ([-99, -9, -5, -2, -1], [-2, 1])],
)
def test_the_unit_of_a_scale_is_that_of_the_better_outcomes(values, expected):
    assert upper_spread(torch.tensor(values).float()).tolist() == expected


def test_layers_export_for_any_batch_size():
    network, inputs = Network([box(200)], 2, width=200), torch.randn(500, 200)
    torch.nn.init.normal_(network.last)
    shapes = torch.export.ShapesCollection()
    shapes[inputs] = {0: torch.export.Dim("rows")}
    exported = torch.export.export(network, (inputs,), dynamic_shapes=shapes).module()
    torch.testing.assert_close(exported(inputs[:3]), network(inputs[:3]))

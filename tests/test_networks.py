import pytest
import torch
from toys import box

from vaml.affine import affine
from vaml.networks import Network
from vaml.training.optimiser import sparse_adam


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


def test_the_group_lasso_weeds_out_inputs_that_do_not_matter():
    network, inputs = Network([box(40)], 1, sparsity=0.3), torch.randn(300, 40)
    optimizer = sparse_adam(network, 0.01)
    for step in range(1000):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 1000)
        rows = inputs[torch.randint(300, [64])]
        optimizer.zero_grad()
        (network(rows)[:, 0] - rows[:, 0].tanh()).square().mean().backward()
        optimizer.step()
    norms = network.first.norm(dim=1)
    assert norms[0] > 10 * norms[1:].mean()

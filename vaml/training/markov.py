"""A test of whether observations hide part of the state."""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import typical
from vaml.models import World
from vaml.scales import spread
from vaml.spaces import Codec

_ROWS, _LEAST_ROWS, _WIDEST, _PRODUCTS = 4096, 150, 256, 8
_UNEXPLAINED, _GAIN = 0.1, 5.0


@torch.no_grad()
def needs_history(world: World, held_out: Transitions) -> bool:
    """Whether the step before predicts what follows much better than the present does alone.

    Two ridge regressions predict the reward and the change of each coordinate, by cross-validation.
    One reads the present and the model's prediction from it, and one the step before as well. The
    answer is yes if the first misses a tenth of some variance, and the second has a fifth of
    its error.
    """
    data = world.checked(held_out.take(slice(_ROWS))).to(world.device)
    rows = (~data.starts & ~data.terminated).nonzero()[:, 0]
    if len(rows) < _LEAST_ROWS or world.states.continuous + sum(world.states.categories) > _WIDEST:
        return False
    data = world.encoder.transitions(data)
    predicted = typical(world.model(data.states, data.actions), over_members=True)
    now, then, guess = (
        _numbers(x, world.states) for x in (data.states, data.next_states, predicted)
    )
    taken, reward = _numbers(data.actions, world.actions), data.rewards[:, None]
    expected = world.heads(data.states, data.actions).reward[:, None]
    predictions = torch.cat([guess - now, expected], 1)[rows]
    present = _standardised(torch.cat([now, taken], 1)[rows])
    past = torch.cat([then - now, taken], 1)[rows - 1]
    targets = _standardised(torch.cat([then - now, reward], 1)[rows])

    def past_helps(targets: Tensor, *known: Tensor) -> Tensor:
        alone, helped = (_residuals(targets, *known, *more) for more in ([], [past]))
        alone, helped = alone.square().mean(0).clamp(max=1), helped.square().mean(0)
        return (alone > _UNEXPLAINED) & (alone > _GAIN * helped)

    # In case the model is still poor, a second look adds the products that predict best.
    for target in targets.T[past_helps(targets, present, predictions), :, None]:
        missed = _residuals(target, present, predictions)
        best = ((present * missed).T @ present).abs().triu().flatten().argsort()[-_PRODUCTS:]
        products = present[:, best // present.shape[1]] * present[:, best % present.shape[1]]
        if past_helps(target, present, predictions, products):
            return True
    return False


def _residuals(targets: Tensor, *parts: Tensor) -> Tensor:
    """The errors `[N, K]` of a ridge regression on these inputs, with each row left out in turn."""
    inputs = torch.cat([*map(_standardised, parts), torch.ones_like(targets[:, :1])], 1)
    gram = inputs.T @ inputs
    solved = torch.linalg.solve(gram + torch.eye(len(gram)).to(gram), inputs.T)
    leverage = (inputs * solved.T).sum(1, keepdim=True)
    return (targets - inputs @ (solved @ targets)) / (1 - leverage)


def _numbers(rows: Tensor, codec: Codec) -> Tensor:
    values, labels = rows.tensor_split([codec.continuous], -1)
    return torch.cat([values, codec.one_hot(labels)], -1)


def _standardised(values: Tensor) -> Tensor:
    return (values.double() - values.double().mean(0)) / spread(values, torch.inf)

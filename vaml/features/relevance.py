"""Which coordinates of the state take part in the task, as far as a linear test can tell."""

import torch
from torch import Tensor, nn

from vaml.data import Transitions
from vaml.networks import Network, indicators
from vaml.scales import spread
from vaml.spaces import Codec

_ROWS = 8192
_LEAST_GAIN = 0.01  # The share of a residual variance that an input must explain, beyond chance.
_CROWD = 32


def relevance(data: Transitions, states: Codec, actions: Codec) -> Tensor:
    """For each continuous coordinate, from 0 to 1, `[C]`.

    Reward, termination and each coordinate's change are regressed on states and actions. A
    coordinate is relevant if the actions help to predict its change, or if it helps to predict
    reward, termination or such a change. So is one that those coordinates and their squares
    predict, as a sine does a cosine.
    """
    count = states.continuous
    steps = data.take(slice(None, None, 1 + data.rows // _ROWS)).to("cpu")
    values, taken = steps.states[:, :count], indicators(steps.actions, actions)
    changes = steps.next_states[:, :count] - values
    targets = torch.column_stack([changes, steps.rewards, steps.terminated])
    inputs, targets = _standardised(torch.cat([values, taken], -1)), _standardised(targets)
    spare = steps.rows - inputs.shape[1]
    if not count or spare < inputs.shape[1]:  # Too few steps to tell.
        return data.states.new_ones(count)

    inverse, slopes, residual = _regress(inputs, targets)
    # By how much the residual would grow without the actions, and without each coordinate.
    pushes = slopes[count:]
    by_actions = (pushes * torch.linalg.solve(inverse[count:, count:], pushes)).sum(0)
    by_each = slopes[:count].square() / inverse.diagonal()[:count, None]
    moved = _beyond(by_actions / residual, 3 * (taken.shape[1] + 2) / spare)
    moved[count:] = 1  # Reward and termination count in any case.
    direct = moved[:count].maximum((_beyond(by_each / residual, 30 / spare) * moved).amax(-1))

    core = inputs[:, :count][:, direct > 0.5]
    *_, left = _regress(_standardised(torch.cat([core, core.square()], -1)), inputs[:, :count])
    tied = _beyond(1 - left / steps.rows, 0.1 + 6 * core.shape[1] / steps.rows)
    return direct.maximum(tied).to(data.states)


def aim_lasso(module: nn.Module, data: Transitions, states: Codec, actions: Codec) -> None:
    """Turn the lasso of every network that reads `states` on the coordinates that seem irrelevant.

    It is weaker if there are fewer than 32 of those: there is little to weed out, and much to lose
    in an input that matters in a way that the test missed.
    """
    networks = [part for part in module.modules() if isinstance(part, Network)]
    if not (readers := [net for net in networks if net.codecs[0].space == states.space]):
        return
    suspicion = 1 - relevance(data, states, actions)
    suspicion = suspicion * (suspicion.sum() / _CROWD).clamp(max=1)
    for network in readers:
        network.suspicion = suspicion if suspicion.any() else None


def _regress(inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The inverse Gram matrix, the slopes and the residual sums of squares."""
    ridge = 1e-6 * len(inputs) * torch.eye(inputs.shape[1])
    inverse = torch.linalg.inv(inputs.T @ inputs + ridge)
    slopes = inverse @ (inputs.T @ targets)
    return inverse, slopes, (targets - inputs @ slopes).square().sum(0) + 1e-4 * len(inputs)


def _standardised(values: Tensor) -> Tensor:
    return (values.double() - values.double().mean(0)) / spread(values, torch.inf)


def _beyond(gain: Tensor, chance: float) -> Tensor:
    return ((gain - chance) / _LEAST_GAIN).clamp(0, 1)

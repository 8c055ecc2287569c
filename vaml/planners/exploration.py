"""What the data so far says about how to explore."""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.networks import Network, indicators
from vaml.spaces import Codec

_ENDINGS = 5  # So many terminations show where a goal, or a failure, lies.


def default_random_steps(actions: Codec) -> int:
    """12 A³, at most 5,000: a body of many joints may never drop the first gait it trusts."""
    return min(12 * actions.size**3, 5000)


def is_uninformative(data: Transitions, actions: Codec) -> bool:
    """Whether nothing shows yet that states matter.

    That is, hardly an episode has terminated, and the other rewards are no more than a constant
    and a cost of acting: a linear function of a, |a| and a².
    """
    if data.terminated.sum() >= _ENDINGS or data.terminated.all():
        return False
    going_on = data.take(~data.terminated).to("cpu")
    taken, rewards = indicators(going_on.actions, actions).double(), going_on.rewards.double()
    design = torch.cat([taken, taken.abs(), taken.square(), torch.ones(len(taken), 1)], -1)
    fitted = design @ torch.linalg.lstsq(design, rewards[:, None], driver="gelsd").solution
    tolerance = 1e-4 * (rewards.max() - rewards.min()) + 2e-7 * rewards.abs().max()
    return bool((fitted[:, 0] - rewards).abs().max() <= tolerance)


def familiarity(states: Tensor, network: Network) -> Tensor:
    """From 1 at the centre of the data that `network` is calibrated on to 0 far away, `[...]`."""
    offsets = (states[..., : len(network.centre)] - network.centre) / network.scale
    return (-offsets.square().sum(-1) / (4 * max(len(network.centre), 1))).exp()

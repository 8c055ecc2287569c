"""The default loss: the value-aware one, anchored in the coordinates that take part in the task."""

import math

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.distributions import continuous_part, discrete_log_prob
from vaml.features import Aggregation, Features, evaluate
from vaml.features.relevance import relevance
from vaml.losses.inputs import checked, predicted
from vaml.losses.value_aware import value_aware
from vaml.models import Dynamics, Model
from vaml.registry import register
from vaml.scales import spread
from vaml.spaces import Codec

ANCHOR = 0.2
LATENT_ANCHOR = 20.0  # A latent state is itself the φ to predict.


@register("loss", "anchored")
def anchored(
    model: Dynamics,
    batch: Transitions,
    features: Features,
    weights: Tensor,
    anchor: float | None = None,
    samples: int = 2,
) -> Tensor:
    """value_aware / mean |φ(x') - φ(x)|² + anchor · Σ_j w_j (e_j² + (σ_j - √(π/2) |e_j|)²).

    e is the error of the model's mean on the continuous coordinates, σ its standard deviation, and
    w are `anchor_weights`. A young value ignores much that a better one will need. The anchor has
    the model fit that too, and gives it a spread as wide as its errors. For discrete parts it is
    their mean negative log-likelihood; a table has room for everything, and needs none.

    Where φ indicates every state, nothing may be ignored, and likelihood has the same minimiser.
    A network then learns by likelihood alone, which makes better use of noisy steps.
    """
    batch = checked(model, batch)
    distribution = predicted(model, batch)
    anchor, continuous = ANCHOR if anchor is None else anchor, continuous_part(distribution)
    labels = torch.zeros_like(batch.rewards)
    if isinstance(model, Model) and model.states.categories and model.generalises:
        labels = -discrete_log_prob(distribution, batch.next_states) / len(model.states.categories)
        if isinstance(features, Aggregation) and features.size == model.states.count:
            return labels.masked_fill(batch.terminated, 0.0)
    loss = value_aware(lambda *_: distribution, batch, features, samples)
    if continuous is None or not len(weights):
        return loss + anchor * labels.masked_fill(batch.terminated, 0.0)
    with torch.no_grad():
        change = evaluate(features, batch.next_states) - evaluate(features, batch.states)
        change = change.square().sum(-1).mean()
    error = continuous.mean - batch.next_states[:, : len(weights)]
    misfit = continuous.stddev - math.sqrt(math.pi / 2) * error.detach().abs()
    moments = ((error.square() + misfit.square()) * weights).sum(-1)
    loss = loss / change.where(change > 0, torch.inf)
    return loss + anchor * (moments + labels).masked_fill(batch.terminated, 0.0)


def anchor_weights(
    data: Transitions, states: Codec, actions: Codec, count: int | None = None
) -> Tensor:
    """A share for each continuous coordinate, over the variance of its change, `[C]`.

    Relevant coordinates share equally. All the others together count as one more. With `count`,
    the model predicts only so many of the first coordinates.
    """
    relevant = relevance(data, states, actions)[:count]
    values = data.states[:, : len(relevant)]
    changes = data.next_states[:, : len(relevant)] - values
    shares = relevant + (1 - relevant) / (1 - relevant).sum().clamp(min=1)
    return shares / shares.sum() / spread(changes, torch.inf, values).square()

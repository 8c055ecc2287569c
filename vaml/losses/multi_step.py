"""The value-aware loss along the model's own rollouts."""

import torch
from torch import Tensor

from vaml.data import Windows
from vaml.features import Features, evaluate, frozen
from vaml.features.expectation import average, is_smooth, sample
from vaml.losses.value_aware import check_samples
from vaml.models import Transition
from vaml.registry import register


@register("loss", "multi_step")
def multi_step(model: Transition, batch: Windows, features: Features, samples: int = 2) -> Tensor:
    """The mean over h of |E φ(x_h) - φ(real x_h)|², x_h being h model steps along real actions.

    Steps past an episode's end count as zero.
    """
    check_samples(samples)
    targets = evaluate(features, batch.next_states)
    if targets.requires_grad:
        features, targets = frozen(features), targets.detach()
    states, scores, errors = batch.states.repeat(samples, 1), [], []

    def by_sample(rows: Tensor) -> Tensor:
        return rows.unflatten(1, (samples, -1)).transpose(0, 1)

    for actions, target in zip(batch.actions, targets, strict=True):
        law = model(states, actions.repeat(samples, 1).expand(*states.shape[:-1], -1))
        states, log_prob = sample(law, (), is_smooth(features))
        if log_prob is not None:
            scores.append(by_sample(log_prob))
        path_log_prob = torch.stack(scores).sum(0) if scores else None
        estimate = average(by_sample(evaluate(features, states)), path_log_prob, target)
        errors.append(estimate.squared_error(target))
    return torch.stack(errors, 1).masked_fill(~batch.valid, 0.0).mean(1)

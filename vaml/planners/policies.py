"""Stochastic policies, as functions of a network's outputs."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from vaml.distributions import with_gumbel_noise
from vaml.spaces import Codec

_LOG_SCALE_LOW, _LOG_SCALE_HIGH = -5.0, 2.0
_CANDIDATES = 16
MASKED = -1e6


def masked(logits: Tensor, allowed: Tensor | None) -> Tensor:
    """Logits under which a masked action has no probability, yet a finite logarithm of it."""
    return logits if allowed is None else logits.masked_fill(~allowed, MASKED)


class SquashedGaussian:
    """a = tanh(μ + σ ε), stretched over a Box. Densities are those on the cube [-1, 1]^A."""

    def __init__(self, actions: Codec) -> None:
        self.size = 2 * actions.size

    def target_entropy(self, randomness: float) -> float:
        """That of a uniform distribution over a share `randomness` of each coordinate's range."""
        return self.size / 2 * math.log(2 * randomness)

    def mode(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.size // 2].tanh()

    def sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Reparameterised points `[..., A]` of the cube, and their log-densities `[...]`."""
        mean, level = outputs.chunk(2, -1)
        log_scale = (2 * level + 0.6).sigmoid() * (
            _LOG_SCALE_HIGH - _LOG_SCALE_LOW
        ) + _LOG_SCALE_LOW
        noise = torch.randn_like(mean)
        free = torch.addcmul(mean, log_scale.exp(), noise)
        log_slope = 2 * (math.log(2) - free - functional.softplus(-2 * free))
        log_normal = -0.5 * (noise.square() + math.log(2 * math.pi))
        return free.tanh(), (log_normal - log_scale - log_slope).sum(-1)


class Categorical:
    """An independent softmax for each discrete part. Actions are their indices, `[..., A]`."""

    def __init__(self, actions: Codec) -> None:
        self.counts, self.size = actions.categories, sum(actions.categories)
        self.every = actions.enumerate() if actions.count <= _CANDIDATES else None
        self.candidates = _CANDIDATES // 2 if self.every is None else len(self.every)

    def target_entropy(self, randomness: float) -> float:
        """That of taking the best action, or with probability `randomness` any action."""

        def entropy(count: int) -> float:
            other = randomness / count
            best = 1 - (count - 1) * other
            return -best * math.log(best) - (1 - best) * math.log(other)

        return sum(map(entropy, self.counts))

    def freedom(self, allowed: Tensor) -> Tensor:
        """The mean share of the greatest entropy that masks `[..., M]` leave."""
        choices = torch.stack([part.sum(-1) for part in allowed.split(self.counts, -1)], -1)
        return choices.log().sum(-1).mean() / max(sum(map(math.log, self.counts)), 1e-6)

    def mode(self, outputs: Tensor) -> Tensor:
        parts = outputs.split(self.counts, -1)
        return torch.stack([logits.argmax(-1) for logits in parts], -1).to(outputs)

    def sample(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Actions and their log-probabilities `[...]`."""
        actions = self.mode(with_gumbel_noise(outputs))
        return actions, self.log_prob(outputs, actions)

    def log_prob(self, outputs: Tensor, actions: Tensor) -> Tensor:
        parts = zip(outputs.split(self.counts, -1), actions.long().split(1, -1), strict=True)
        return torch.cat([x.log_softmax(-1).gather(-1, index) for x, index in parts], -1).sum(-1)

    def propose(self, outputs: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Actions `[K, ..., A]` to compare, their log-probabilities, and their log-weights.

        They are all the actions where there are few, and else draws. The weights sum to one, and
        make a sum over K into an expectation under the policy.
        """
        outputs = outputs.expand(self.candidates, *outputs.shape)
        if self.every is None:
            actions, log_probs = self.sample(outputs)
            return actions, log_probs, torch.full_like(log_probs, -math.log(self.candidates))
        every = self.every.to(outputs).view(self.candidates, *[1] * (outputs.ndim - 2), -1)
        actions = every.expand(*outputs.shape[:-1], -1)
        log_probs = self.log_prob(outputs, actions)
        return actions, log_probs, log_probs.detach()

"""A batch of return distributions on shared atoms."""

import torch
from torch import Tensor
from torch.distributions import Categorical, Distribution

_ROUNDING = 1e-9


class ReturnDistribution(Distribution):
    """Puts `probs[..., a]` on the return `atoms[a]`. Atoms ascend.

    An unknown distribution has NaN for its `probs`, and so for every statistic.
    """

    def __init__(self, atoms: Tensor, probs: Tensor) -> None:
        self.atoms = atoms
        self.probs = probs / probs.sum(-1, keepdim=True)
        super().__init__(probs.shape[:-1], validate_args=False)

    def __repr__(self) -> str:
        return f"ReturnDistribution(batch={tuple(self.batch_shape)}, atoms={len(self.atoms)})"

    @property
    def mean(self) -> Tensor:
        return self.probs @ self.atoms

    @property
    def variance(self) -> Tensor:
        return (self.probs * (self.atoms - self.mean[..., None]).square()).sum(-1)

    def sample(self, sample_shape: torch.Size | list[int] | tuple[int, ...] = ()) -> Tensor:
        return self.atoms[Categorical(self.probs).sample(sample_shape)]

    def cdf(self, value: Tensor | float) -> Tensor:
        """P(G ≤ value)."""
        reach = self._column(value) + 1e-12 * self.atoms.abs().max()
        return (self.probs * (self.atoms <= reach)).sum(-1).clamp(max=1)

    def icdf(self, value: Tensor | float) -> Tensor:
        """The least return g with P(G ≤ g) ≥ value."""
        level = (self._column(value) - _ROUNDING).clamp(min=_ROUNDING)
        below = (self.probs.cumsum(-1) < level).sum(-1)
        return self.atoms[below.clamp(max=len(self.atoms) - 1)] + 0 * self.probs[..., 0].detach()

    def cvar(self, level: Tensor | float) -> Tensor:
        """The mean of the worst `level` share of returns: ∫₀^level icdf(u) du / level."""
        room = self._column(level) - (self.probs.cumsum(-1) - self.probs)
        tail = room.clamp(min=0).minimum(self.probs)
        return tail @ self.atoms / tail.sum(-1)

    def _column(self, value: Tensor | float) -> Tensor:
        return torch.as_tensor(value, dtype=self.atoms.dtype, device=self.atoms.device)[..., None]

"""max_a Q(x, a) over discrete actions."""

from collections.abc import Callable

import torch
from torch import Tensor

from vaml.spaces import Codec

Score = Callable[[Tensor], Tensor]
"""Q at a batch of states: candidate actions `[K, B, A]` → `[K, B]`."""


@torch.no_grad()
def best_actions(score: Score, actions: Codec, states: Tensor, limit: int = 128) -> Tensor:
    """Tries every action, `[B, A]`. Past `limit` combinations it sweeps one part at a time."""

    def best_of(candidates: Tensor) -> Tensor:
        best = score(candidates).argmax(0)[None, :, None]
        return candidates.gather(0, best.expand(-1, -1, actions.size))[0]

    if actions.count <= limit or actions.size == 1:
        return best_of(actions.enumerate().to(states)[:, None].expand(-1, states.shape[0], -1))
    best = states.new_zeros(states.shape[0], actions.size)
    for part, count in 2 * list(enumerate(actions.categories)):
        candidates = best.repeat(count, 1, 1)
        candidates[..., part] = torch.arange(count).to(best)[:, None]
        best = best_of(candidates)
    return best

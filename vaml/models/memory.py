"""What is remembered within an episode."""

import torch
from torch import Tensor

from vaml.spaces import Window


class Memory:
    """The latest observations and actions of one episode, or of several that began together."""

    def __init__(self) -> None:
        self._frames: list[Tensor] = []  # Newest first.
        self._actions: list[Tensor] = []

    def see(self, window: Window, observed: Tensor) -> Tensor:
        """Add observations `[N, O]`, and give the rows of their windows."""
        if window.length == 1:
            return observed
        self._frames = [observed, *self._frames[: window.length - 1]]
        age = len(self._frames) - 1
        del self._actions[age:]
        missing, none = window.length - 1 - age, torch.zeros(len(observed), window.actions.size)
        frames = self._frames + self._frames[-1:] * missing
        return window.join(frames, self._actions + [none] * missing, torch.tensor([age]))

    def note(self, actions: Tensor) -> None:
        """Add the actions `[N, A]` that were taken at the last observations."""
        if self._frames:
            self._actions.insert(0, actions.cpu())

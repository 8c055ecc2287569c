"""What is remembered within an episode."""

import warnings

import torch
from torch import Tensor

from vaml.spaces import Window

_NO_REWARD = (
    "An agent that avoids risk adds up its rewards, and without one it starts from nothing. Pass "
    "act(observation, reward=the_last_reward), and call reset() between episodes."
)


class Memory:
    """The latest steps and the earnings of one episode, or of several that began together."""

    def __init__(self) -> None:
        self._frames: list[Tensor] = []  # Newest first.
        self._actions: list[Tensor] = []
        self._account: tuple[float, float] | None = None

    def earn(self, reward: float | None, gamma: float) -> tuple[float, float]:
        """Add what the last action paid. Gives the discounted sum so far, and the discount γᵗ."""
        if self._account is None:
            self._account = 0.0, 1.0
        elif reward is None:
            warnings.warn(_NO_REWARD, stacklevel=5)
            self._account = 0.0, 1.0
        else:
            earned, discount = self._account
            self._account = earned + discount * float(reward), discount * gamma
        return self._account

    def observe(self, window: Window, observed: Tensor) -> Tensor:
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

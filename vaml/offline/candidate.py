"""An agent, or a function of the user's, as a policy on tensors."""

from typing import Any

import numpy as np
from torch import Tensor

from vaml.data import Episodes
from vaml.errors import VamlError
from vaml.models.encoders import Encoder
from vaml.planners.risk import RiskAverse
from vaml.spaces import action_codec, observation_codec
from vaml.spaces.columns import Columns


class Candidate:
    """States `[..., D]` of its `encoder` → actions `[..., A]`."""

    def __init__(self, policy: Any, episodes: Episodes) -> None:
        self.policy, self.world = policy, getattr(policy, "world", None)
        self._calls = self._strays = 0
        if self.world is not None:
            if isinstance(policy.planner, RiskAverse):
                raise VamlError("An agent with planner.cvar is judged by playing. Give env.id=….")
            self.encoder, self.actions = self.world.encoder, self.world.actions
            return
        observations, actions = episodes.spaces()
        if actions is None:
            raise VamlError("A policy is judged by the logged actions. Name their column.")
        self.encoder, self.actions = Encoder(observation_codec(observations)), action_codec(actions)
        self.columns = Columns(episodes.state_names, self.encoder.observations)
        self.answers = Columns(episodes.action_names, self.actions)

    @property
    def never_logged(self) -> float:
        """The share of its answers that were discrete actions which the log does not know."""
        return self._strays / max(self._calls, 1)

    def __call__(self, states: Tensor) -> Tensor:
        rows, codec = states.flatten(0, -2), self.encoder.states
        if codec.finite and codec.count < len(rows):  # Each state is asked about once.
            _, first, places = np.unique(codec.index(rows), return_index=True, return_inverse=True)
            return self._ask(rows[first])[places].unflatten(0, states.shape[:-1])
        return self._ask(rows).unflatten(0, states.shape[:-1])

    def _ask(self, states: Tensor) -> Tensor:
        if self.world is not None:
            self.policy.reset()
            return self.policy.planner.act_among(self.world, states, self.world.allowed(states))
        answers = [self.policy(seen) for seen in self.columns.rows(states)]
        try:
            batch = self.answers.gather(answers)
            actions = self.actions.encode(batch, terminal=np.ones(len(states), bool))
        except (ValueError, TypeError, LookupError) as error:
            raise VamlError(
                f"The policy answered {answers[0]!r} and the like, which are not actions in "
                f"{self.actions.space}: {error}"
            ) from error
        self._calls += len(states)
        if self.actions.finite:
            same = np.isclose(self.actions.decode(actions), batch).reshape(len(states), -1)
            self._strays += int((~same.all(1)).sum())
        return actions

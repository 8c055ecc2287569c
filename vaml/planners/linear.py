"""Projected value iteration with linear values."""

import torch
from torch import Tensor

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.features import FeatureMap
from vaml.models import World
from vaml.planners.base import Planner
from vaml.planners.enumeration import best_actions
from vaml.planners.values import LinearValue, value_bounds
from vaml.registry import register
from vaml.spaces import Codec
from vaml.spaces.masks import nearest_allowed, permits


def projected_value_iteration(
    basis: Tensor,
    rewards: Tensor,
    successors: Tensor,
    gamma: float,
    sweeps: int,
    ridge: float = 0.0,
) -> tuple[Tensor, Tensor]:
    """Q ← Π(r + γ P V) with V = Π max_a Q, from zero, as in the paper's Section 5.2.

    Π is least squares on `basis` `[N, F]`, the features of N states. `rewards` is `[A, N]`, and
    `successors` `[A, N, F]` is c(x, a)·E[φ(x')]. Returns Q `[A, N]` and V's weights `[F]`.
    Values are kept within what the rewards allow, since projection alone can diverge.
    """
    gram = basis.T @ basis
    gram = gram + ridge * gram.diagonal().mean() * torch.eye(len(gram)).to(gram)
    project = torch.linalg.pinv(gram, hermitian=True) @ basis.T
    offsets, slopes = rewards @ project.T, project @ successors
    low, high = value_bounds(rewards, 1 / (1 - gamma))
    weights = basis.new_zeros(basis.shape[1])
    for _ in range(sweeps):
        q_values = (offsets + gamma * slopes @ weights) @ basis.T
        weights = project @ q_values.amax(0).clamp(low, high)
    return q_values, weights


@register("planner", "linear")
class ProjectedValueIteration(Planner):
    """Plans a value that is linear in `features`, and acts by one step of lookahead on it.

    It projects at every state of a small finite space, or else at a sample of real states.
    """

    stateless = True

    def __init__(
        self,
        states: Codec,
        actions: Codec,
        features: FeatureMap,
        gamma: float = 0.98,
        epsilon: float = 0.1,
        sweeps: int = 350,
        ridge: float = 1e-4,
    ) -> None:
        super().__init__(states, actions, gamma, epsilon)
        if not actions.finite or actions.count > 128:
            raise VamlError(
                f"planner=linear needs at most 128 discrete actions, not {actions.space}. "
                "Use planner=fvi."
            )
        self.sweeps, self.ridge = sweeps, ridge
        self.value: LinearValue = LinearValue(features)
        self.features = features

    def prepare(self, world: World, data: Transitions) -> None:
        if not self.trained:  # Later, the features may move only when V is solved again.
            self.features.calibrate(data.states)

    @torch.no_grad()
    def finish(self, world: World) -> None:
        super().finish(world)
        states = world.encoder(world.origins.visits)
        self.features.calibrate(states)
        if self.states.finite and self.states.count <= len(states):
            states = self.states.enumerate().to(states)
        rewards, successors, allowed = [], [], world.allowed(states)
        for action in self.actions.enumerate().to(states):
            taken = nearest_allowed(allowed, action.expand(len(states), -1), self.actions)
            reward, continuation, following = world.lookahead(
                self.features, states, taken, self.noise
            )
            rewards.append(reward)
            successors.append(continuation[:, None] * following)
        tables = self.features(states), torch.stack(rewards), torch.stack(successors)
        basis, reward, successor = (table.cpu().double() for table in tables)
        _, weights = projected_value_iteration(
            basis, reward, successor, self.gamma, self.sweeps, self.ridge
        )
        self.value.weights.copy_(weights[:, None])

    def act(self, world: World, states: Tensor) -> Tensor:
        return self.act_among(world, states, None)

    def act_among(self, world: World, states: Tensor, allowed: Tensor | None) -> Tensor:
        score = self.score(world, states, self.noise)

        def if_allowed(actions: Tensor) -> Tensor:
            return score(actions).where(permits(allowed, actions, self.actions), -torch.inf)

        return best_actions(if_allowed, self.actions, states)

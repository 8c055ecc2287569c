import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.optimize import linprog
from toys import ACTIONS, Known, box, chain, discrete, known_world, transitions

from vaml import Codec, VamlError
from vaml.features import Aggregation, Polynomial
from vaml.planners import (
    CEM,
    MPPI,
    FiniteMDP,
    FittedValueIteration,
    ModelSAC,
    ProjectedValueIteration,
)
from vaml.planners.linear import projected_value_iteration
from vaml.planners.maximisers import Enumeration
from vaml.planners.mpc import score_plans
from vaml.planners.rollouts import roll_out
from vaml.training.optimiser import sparse_adam


def plan(planner, world, states, updates=0):
    actions = planner.from_unit(torch.rand(len(states), world.actions.size) * 2 - 1)
    next_states, rewards, terminated = world.step(states, actions)
    data = transitions(states, actions, next_states, rewards, terminated)
    world.visits.copy_(data.sample(len(world.visits)).states)
    planner.prepare(world, data)
    optimizer = sparse_adam(planner, 0.01) if updates else None
    for update in range(updates):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - update / updates)
        optimizer.zero_grad()
        planner.update(world, data.sample(128)).backward()
        optimizer.step()
    planner.finish(world)


def test_value_iteration_matches_a_linear_programme():
    mdp = FiniteMDP.from_env(gymnasium.make("FrozenLake-v1"))
    constraints = (0.9 * mdp.transitions - torch.eye(16)[:, None]).flatten(0, 1)
    exact = linprog(
        np.ones(16), constraints.numpy(), -mdp.rewards.flatten().numpy(), bounds=(None, None)
    ).x
    q_values = mdp.value_iteration(0.9)
    assert q_values.amax(1).numpy() == pytest.approx(exact, abs=1e-8)
    assert mdp.evaluate(q_values.argmax(1), 0.9).numpy() == pytest.approx(exact, abs=1e-8)


def test_termination_belongs_to_the_transition():
    mdp = FiniteMDP.from_env(gymnasium.make("CliffWalking-v1"))
    assert mdp.value_iteration(0.9)[36].max().item() == pytest.approx(-(1 - 0.9**13) / 0.1)


def test_projection_on_a_full_basis_is_value_iteration():
    mdp = FiniteMDP(torch.rand(5, 2).double(), torch.randn(5, 2, 5).double().softmax(-1))
    basis = torch.randn(5, 5).double()
    successors = mdp.transitions.transpose(0, 1) @ basis
    q_values, _ = projected_value_iteration(basis, mdp.rewards.T, successors, 0.9, 300)
    torch.testing.assert_close(q_values.T, mdp.value_iteration(0.9), atol=1e-6, rtol=0)


def test_no_planner_counts_reward_after_the_end():
    world, start = chain(2, actions=discrete(2)), torch.zeros(1, 1)
    assert score_plans(world, start, torch.zeros(1, 1, 3, 1), 1.0, lambda x: 0 * x + 99).item() == 5
    states = torch.arange(2.0).repeat(64)[:, None]
    linear = ProjectedValueIteration(
        world.states, world.actions, Polynomial(world.states, 1), 0.999, ridge=0
    )
    fitted = FittedValueIteration(world.states, world.actions, 0.999)
    for planner, updates in [(linear, 0), (fitted, 300)]:
        plan(planner, world, states, updates)
        assert planner.value(start).item() == pytest.approx(5, abs=0.1)


def test_fitted_value_iteration_finds_the_regulator_in_six_dimensions():
    model = Known(box(6), box(6, 1.0), lambda x, a: x + a)
    world = known_world(model, lambda x, a: -(x.square() + a.square()).sum(-1))
    planner = FittedValueIteration(world.states, world.actions, gamma=0.5)
    states = torch.rand(4000, 6) * 2 - 1
    plan(planner, world, states, 700)
    # Riccati: P = 1 + γP / (1 + γP) gives P = √2, and the gain γP / (1 + γP) = √2 - 1.
    assert (planner.act(world, states) + (2**0.5 - 1) * states).abs().mean() < 0.06


def test_enumeration_sweeps_large_products():
    wanted = torch.tensor([3.0, 0, 4, 1, 2])
    maximiser = Enumeration(Codec(spaces.MultiDiscrete([5] * 5)))
    found = maximiser.act(lambda a: -(a - wanted).abs().sum(-1), torch.zeros(2, 1))
    assert torch.equal(found, wanted.expand(2, -1))


def test_scores_of_many_states_equal_a_loop():
    model = Known(box(1), box(1), lambda x, a: x + a, scale=0.0, offsets=(-1.0, 1.0))
    world = known_world(model, lambda x, a: x[:, 0] ** 2)
    states, plans = torch.randn(3, 1), torch.randn(3, 7, 2, 1)
    scores = score_plans(world, states, plans, 0.5, particles=4)
    torch.testing.assert_close(scores, states**2 + 0.5 * ((states + plans[:, :, 0, 0]) ** 2 + 1))


@pytest.mark.parametrize("kind", [CEM, MPPI])
class TestPredictiveControl:
    def planner(self, kind, reward, actions=None, move=lambda x, a: x):
        world = known_world(Known(box(1), actions or box(1, 1.0), move), reward)
        return world, kind(world.states, world.actions, horizon=2, population=200, iterations=6)

    def test_it_finds_each_states_best_action(self, kind):
        world, planner = self.planner(kind, lambda x, a: -((a - x)[:, 0] ** 2))
        states = torch.tensor([[-0.5], [0.2], [3.0]])
        assert planner.act(world, states)[:, 0].tolist() == pytest.approx([-0.5, 0.2, 1], abs=0.05)

    def test_it_never_prefers_a_nan(self, kind):
        world, planner = self.planner(
            kind, lambda x, a: (-1 - (a + 0.5) ** 2).where(a < 0, torch.nan)[:, 0]
        )
        assert planner.act(world, torch.zeros(1, 1)).item() == pytest.approx(-0.5, abs=0.05)
        world, planner = self.planner(kind, lambda x, a: a[:, 0] * torch.nan)
        with pytest.raises(VamlError, match="NaN"):
            planner.act(world, torch.zeros(1, 1))

    def test_it_never_averages_discrete_actions(self, kind):
        pay = torch.tensor([1.0, -100, 1])
        world, planner = self.planner(kind, lambda x, a: pay[a[:, 0].long()], discrete(3))
        assert (planner.act(world, torch.zeros(50, 1)) != 1).all()

    def test_the_model_sees_only_actions_within_bounds(self, kind):
        seen, codec = [], Codec(ACTIONS["box"])
        world, planner = self.planner(
            kind, lambda x, a: a.sum(-1), codec, lambda x, a: seen.append(a) or x
        )
        planner.act(world, torch.zeros(2, 1))
        assert torch.equal(torch.cat(seen), torch.cat(seen).clamp(*codec.bounds()))

    def test_reset_forgets_the_warm_start(self, kind):
        world, planner = self.planner(kind, lambda x, a: -((a - x)[:, 0] ** 2))
        first, second = (planner.act(world, torch.zeros(1, 1)) for _ in range(2))
        planner.reset()
        assert first != second
        assert planner.act(world, torch.zeros(1, 1)) == first


def test_rollouts_stop_at_termination():
    assert roll_out(chain(3), torch.zeros_like, torch.zeros(1, 1), 10).rewards.tolist() == [
        2,
        3,
        50,
    ]


def test_sac_rollouts_follow_the_trusted_horizon_and_outlive_a_refit():
    world, zeros = chain(100), torch.zeros(4, 1)
    planner = ModelSAC(world.states, world.actions, rollouts=10, length=4, keep=2, batch_size=8)
    sizes = []
    for horizon in (1, 3, 9):
        world.horizon.fill_(horizon)
        planner.prepare(world, transitions(zeros, zeros, zeros + 1))
        planner.update(world, None)
        sizes.append(planner.simulated.rows)
    assert sizes == [10, 10 + 30, 30 + 40]


def test_an_aggregation_serves_as_the_linear_planners_basis():
    states = discrete(4)
    model = Known(states, discrete(2), lambda x, a: x, scale=0.0)
    world = known_world(model, lambda x, a: x[:, 0] * a[:, 0])
    planner = ProjectedValueIteration(states, world.actions, Aggregation(states, 2), 0.5, ridge=0)
    plan(planner, world, states.enumerate())
    assert planner.value(states.enumerate())[:, 0].tolist() == pytest.approx([1, 1, 5, 5])

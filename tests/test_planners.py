import gymnasium
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy.optimize import linprog
from toys import ACTIONS, Known, box, chain, discrete, known_world, transitions

from vaml import Codec, VamlError
from vaml.distributions import Finite
from vaml.features import Aggregation, Polynomial
from vaml.models import Model
from vaml.planners import (
    CEM,
    MPPI,
    FiniteMDP,
    FittedValueIteration,
    ProjectedValueIteration,
    RandomPolicy,
)
from vaml.planners.enumeration import best_actions
from vaml.planners.exploration import is_uninformative
from vaml.planners.linear import projected_value_iteration
from vaml.planners.mpc import score_plans
from vaml.planners.policies import Categorical, SquashedGaussian


def plan(planner, world, states, updates=0):
    actions = planner.from_unit(torch.rand(len(states), world.actions.size) * 2 - 1)
    next_states, rewards, terminated = world.step(states, actions)
    data = transitions(states, actions, next_states, rewards, terminated)
    world.origins.fill(data)
    planner.prepare(world, data)
    optimizer = planner.optimizer()
    for update in range(updates):
        optimizer.param_groups[0]["lr"] = 0.003 * (1 - update / updates)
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
    for planner, updates in [(linear, 0), (fitted, 600)]:
        plan(planner, world, states, updates)
        assert planner.value(start).item() == pytest.approx(5, abs=0.1)


def test_fitted_value_iteration_finds_the_regulator_in_six_dimensions():
    model = Known(box(6), box(6, 1.0), lambda x, a: x + a)
    world = known_world(model, lambda x, a: -(x.square() + a.square()).sum(-1))
    planner = FittedValueIteration(world.states, world.actions, gamma=0.5, randomness=0.1)
    states = torch.rand(4000, 6) * 2 - 1
    plan(planner, world, states, 700)
    # Riccati: P = 1 + γP / (1 + γP) gives P = √2, and the gain γP / (1 + γP) = √2 - 1.
    assert (planner.act(world, states) + (2**0.5 - 1) * states).abs().mean() < 0.06


@pytest.mark.parametrize("counts", [[3], [5, 6]], ids=str)
def test_fitted_value_iteration_finds_discrete_actions_that_pay_later(counts):
    actions, wanted = Codec(spaces.MultiDiscrete(counts)), torch.tensor(counts) - 2
    model = Known(box(1), actions, lambda x, a: -(a - wanted).abs().sum(-1, keepdim=True))
    world = known_world(model, lambda x, a: x[:, 0] + 0.1 * a[:, 0])
    planner, states = FittedValueIteration(box(1), actions, gamma=0.5), -3 * torch.rand(500, 1)
    plan(planner, world, states, 300)
    assert (planner.act(world, states) == wanted).all()


def test_a_continuous_action_is_steered_through_discrete_states():
    class Coin(Model):
        def forward(self, states, actions, member=None):
            logits = torch.cat([0 * actions, 3 * actions], -1)
            return Finite(logits, self.states, self.states.enumerate())

    world = known_world(Coin(discrete(2), box(1, 1.0), 1), lambda x, a: x[:, 0])
    world.step = lambda x, a: (x, x[:, 0], torch.zeros(len(x)).bool())
    planner, states = (
        FittedValueIteration(discrete(2), box(1, 1.0), 0.5),
        torch.arange(2.0)[:, None],
    )
    plan(planner, world, states.repeat(50, 1), 200)
    assert (planner.act(world, states) > 0.4).all()


def test_a_backup_averages_the_n_step_returns():
    world, start = chain(100), torch.zeros(1, 1, 1)
    planner = FittedValueIteration(world.states, world.actions, gamma=0.5, trace_decay=0.7)
    planner.value.forward = lambda states: 10 * states
    n_step = [2 + 10 / 2, 2 + 3 / 2 + 20 / 4, 2 + 3 / 2 + 50 / 4 + 30 / 8]
    found = planner._returns(world, start, start, torch.zeros(()), torch.zeros(3, 1, 1, 1))
    assert found.item() == pytest.approx(np.dot([0.3, 0.3 * 0.7, 0.7**2], n_step))


def test_the_squashed_gaussians_density_is_that_of_its_draws():
    points, log_probs = SquashedGaussian(box(1)).sample(torch.tensor([0.4, 0.2]).expand(200_000, 2))
    for low, high in [(-0.5, 0.1), (0.3, 0.9)]:  # E[1 / density; inside] is the interval's length.
        inside = (low < points[:, 0]) & (points[:, 0] < high)
        assert (inside / log_probs.exp()).mean().item() == pytest.approx(high - low, rel=0.02)


def test_categorical_draws_follow_their_softmax():
    distribution, probs = Categorical(discrete(3)), torch.tensor([0.8, 0.1, 0.1])
    actions, log_probs = distribution.sample(probs.log().expand(50_000, 3))
    assert (actions[:, 0].long().bincount() / 50_000).tolist() == pytest.approx(probs, abs=0.01)
    assert -log_probs.mean().item() == pytest.approx(distribution.target_entropy(0.3), abs=0.01)


def test_a_cost_of_acting_says_nothing_of_states_but_one_prize_does():
    states, actions = torch.randn(500, 1), torch.randn(500, 2)
    data = transitions(states, actions, states, -1000 - 0.1 * actions.square().sum(-1))
    assert is_uninformative(data, box(2))
    assert not is_uninformative(data._replace(terminated=torch.arange(500) % 50 == 0), box(2))
    data.rewards[7] += 0.05
    assert not is_uninformative(data, box(2))


def test_enumeration_sweeps_large_products():
    wanted = torch.tensor([3.0, 0, 4, 1, 2])
    actions = Codec(spaces.MultiDiscrete([5] * 5))
    found = best_actions(lambda a: -(a - wanted).abs().sum(-1), actions, torch.zeros(2, 1))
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
        base = RandomPolicy(world.states, world.actions)
        return world, kind(base, horizon=2, population=200, iterations=6, from_policy=False)

    def test_it_refines_its_bases_plan_by_its_bases_value(self, kind):
        model = Known(box(6), box(6, 1.0), lambda x, a: x + a)
        world = known_world(model, lambda x, a: 0 * x[:, 0])
        base = RandomPolicy(world.states, world.actions)
        base.act, base.value = lambda _, x: -0.7 * x, lambda x: -x.square().sum(-1)
        base.gamma, states = 0.9, torch.rand(50, 6) * 2 - 1
        left = (states + kind(base, horizon=1).act(world, states)).norm(dim=1)
        assert left.mean() < 0.8 * (0.3 * states).norm(dim=1).mean()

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


def test_an_aggregation_serves_as_the_linear_planners_basis():
    states = discrete(4)
    model = Known(states, discrete(2), lambda x, a: x, scale=0.0)
    world = known_world(model, lambda x, a: x[:, 0] * a[:, 0])
    planner = ProjectedValueIteration(states, world.actions, Aggregation(states, 2), 0.5, ridge=0)
    plan(planner, world, states.enumerate())
    assert planner.value(states.enumerate())[:, 0].tolist() == pytest.approx([1, 1, 5, 5])

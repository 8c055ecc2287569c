"""Counts, whole episodes, random rewards and risk, against exact answers."""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats
from toys import QUICK, Known, box, discrete, fit, known_world, transitions

import vaml
from scripts.operations import exact
from scripts.operations.tasks import Inventory, Newsvendor, Recovery, Route, rule
from vaml import Codec, VamlError
from vaml.envs import make_env
from vaml.models import Counts
from vaml.networks import Network, aim_smoothing
from vaml.optimiser import adam
from vaml.planners import FittedValueIteration
from vaml.planners.risk import utility
from vaml.planners.tabular import constant_hazard

WHOLE = f"{QUICK} planner.gamma=1"


def test_the_exact_scores_are_the_inventorys_known_ones():
    task = Inventory()
    mdp = exact.mdp_of(task)
    best = exact.mean_return(task, mdp, exact.best_for_the_mean(task, mdp))
    returns = exact.return_distribution(task, lambda x, earned: np.full(len(earned), rule(x)))
    assert (best, returns.mean) == pytest.approx((-347.5, -358.5), abs=0.1)
    assert returns.cvar(0.05) == pytest.approx(-507, abs=1)


def test_simulated_rewards_have_the_real_tail_and_follow_the_next_state():
    """x' ~ N(0, 1), and r = 3x' - an exponential variable."""
    model = Known(box(1), box(1, 1.0), lambda x, a: 0 * x, scale=1.0)
    world = known_world(model, lambda x, a: -torch.ones(len(x)))
    states, actions, next_states = torch.randn(3, 8000, 1)
    rewards = 3 * next_states[:, 0] - torch.empty(8000).exponential_()
    world.fit_random_rewards(transitions(states, actions, next_states, rewards), 200)
    step = world.step(states, actions)
    levels = np.array([0.02, 0.5, 0.98])
    real = -stats.exponnorm(1 / 3, scale=3).ppf(1 - levels)
    assert np.quantile(step.rewards, levels) == pytest.approx(real, abs=0.5)
    assert (step.rewards - 3 * step.next_states[:, 0]).std() == pytest.approx(1, abs=0.2)


def test_rewards_of_few_values_are_simulated_as_those_values_and_fixed_ones_stay_fixed():
    world = known_world(Known(box(1), box(1, 1.0), lambda x, a: x), lambda x, a: 0 * x[:, 0] + 1)
    states, paid = torch.randn(4000, 1), 10.0 * (torch.rand(4000) < 0.1)
    world.fit_random_rewards(transitions(states, states, states, paid), 60)
    rewards = world.step(states, states).rewards
    assert rewards.unique().tolist() == [0, 10] and rewards.mean() == pytest.approx(1, abs=0.25)
    world.fit_random_rewards(transitions(states, states, states, torch.ones(4000)), 60)
    assert (world.step(states, states).rewards == 1).all()


@pytest.mark.parametrize("ordered", [True, False])
def test_order_is_used_where_it_means_something(ordered):
    """Fitting each value on its own would err by the noise of its mean, 0.1."""
    effects = torch.linspace(-1, 1, 30).square() if ordered else torch.randn(30)
    values = torch.arange(30).repeat(100)
    targets, network = effects[values] + torch.randn(3000), Network([discrete(30)], 1)
    aim_smoothing(network, 3000, 128)
    optimizer = adam(network, 0.01)
    for update, rows in enumerate(torch.randint(3000, [800, 128])):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - update / 800)
        (network(values[rows, None].float())[:, 0] - targets[rows]).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    error = (network(torch.arange(30.0)[:, None])[:, 0] - effects).square().mean().sqrt()
    assert error < (0.07 if ordered else 0.25)


def test_counts_learn_changes_that_go_together():
    """A job moves from the first queue to the second, or stays, at even odds."""
    model = Counts(Codec(spaces.MultiDiscrete([6, 6])), discrete(1), width=32, depth=1)
    states = torch.randint(1, 5, [512, 2]).float()
    next_states = states + (torch.rand(512, 1) < 0.5) * torch.tensor([-1, 1])
    actions = torch.zeros(512, 1)
    fit(model.parameters(), lambda: -model(states, actions).log_prob(next_states), 100)
    distribution = model(states, actions)
    assert distribution.logits.exp().sum(-1).sub(1).abs().max() < 1e-5
    assert -distribution.log_prob(next_states).mean().item() == pytest.approx(np.log(2), abs=0.05)


def test_a_discrete_policy_takes_the_best_mean_and_not_the_likeliest_winner():
    """Action 1 pays 1, and one time in five leads to a state that costs 20."""

    def move(x, a):
        return torch.where((x == 0) & (a == 1), -20 * (torch.rand_like(x) < 0.2), 1.0)

    world = known_world(
        Known(box(1), discrete(2), move, scale=0.0),
        lambda x, a: a[:, 0].where(x[:, 0] == 0, x[:, 0].clamp(max=0)),
        lambda x, a: x[:, 0] != 0,
    )
    states = torch.tensor([0.0, 0.0, 1.0, -20.0]).repeat(100)[:, None]
    actions = torch.randint(2, [400, 1]).float()
    next_states, rewards, ended = world.step(states, actions)
    data = transitions(states, actions, next_states, rewards, ended)
    planner = FittedValueIteration(
        box(1), discrete(2), 1.0, width=16, rollout=2, policy_averaging=1
    )
    planner.prepare(world, data)
    optimizer = planner.optimizer()
    for _ in range(200):
        planner.update(world, data.sample(128)).backward()
        optimizer.step()
        optimizer.zero_grad()
    assert planner.act(world, torch.zeros(1, 1)) == 0


def test_a_hazard_is_pooled_only_if_it_is_the_same_everywhere():
    pairs = torch.randint(50, [5000])
    assert constant_hazard(pairs, torch.rand(5000) < 0.02) == pytest.approx(0.02, abs=0.006)
    assert constant_hazard(pairs, torch.rand(5000) < 0.1 * (pairs / 50) ** 4) is None
    assert constant_hazard(pairs, pairs == 7) is None


@pytest.mark.parametrize("gamma", [1.0, 0.9])
def test_utilities_add_up_to_the_shortfall(gamma):
    start = budgets = 3 * torch.randn(500)
    total, returns = torch.zeros(2, 500)
    for step, rewards in enumerate(torch.randn(6, 500)):
        total = total + gamma**step * utility(budgets, rewards, cvar=0)
        budgets, returns = (budgets - rewards) / gamma, returns + gamma**step * rewards
    torch.testing.assert_close(total, start.relu() - (start - returns).relu(), atol=1e-4, rtol=0)


def test_a_cvar_agent_acts_on_what_it_has_earned(vaml_command):
    options = "planner.cvar=0.1 steps=1000 loop.round_steps=500 loop.updates=200 out=run"
    vaml_command("train env.id=scripts.operations.tasks:Recovery-v0", WHOLE, options)
    agent, task = vaml.load_agent("run"), Recovery()
    assert not vaml.ModelEnv(agent.world).branches
    for paid, ventures in [(20.0, 0), (0.0, 1)]:
        agent.reset()
        agent.act([2])
        assert agent.act([1], reward=paid) == ventures
    returns = exact.return_distribution(task, exact.as_policy(agent, task))
    assert returns.cvar(0.1) == pytest.approx(exact.best_cvar(task, 0.1)) == 10
    with pytest.warns(UserWarning, match="adds up its rewards"):
        agent.act([1])
    vaml_command(
        "train data=run/data.npz",
        WHOLE,
        "planner.cvar=0.1 loop.updates=300 loop.rounds=1 out=offline",
    )
    assert exact.return_distribution(task, exact.as_policy(vaml.load_agent("offline"), task)).cvar(
        0.1
    ) == pytest.approx(10)


@pytest.mark.slow
@pytest.mark.parametrize(
    "task", [Route(), Recovery(), Newsvendor()], ids=lambda x: type(x).__name__
)
@pytest.mark.parametrize("planner", ["tabular", "fvi"])
def test_both_planners_close_most_of_the_gap_to_the_best_cvar(planner, task, vaml_command):
    options = f"planner={planner} planner.gamma=1 planner.cvar=0.1 steps=3000 out=run"
    vaml_command(f"train env.id=scripts.operations.tasks:{type(task).__name__}-v0", options)
    policies = (
        exact.best_for_the_mean(task, exact.mdp_of(task)),
        exact.as_policy(vaml.load_agent("run"), task),
    )
    neutral, ours = (exact.return_distribution(task, policy).cvar(0.1) for policy in policies)
    assert ours - neutral >= 0.8 * (exact.best_cvar(task, 0.1) - neutral)


def test_a_cvar_agent_trains_on_continuous_states_and_actions(vaml_command):
    vaml_command(
        "train env.id=Reach-v0 env.time_left=true steps=40 planner.cvar=0.2 out=run", WHOLE
    )
    agent = vaml.load_agent("run")
    assert agent.planner.limits[0] < agent.planner.budget < agent.planner.limits[1]
    assert agent.world.actions.space.contains(agent.act(np.zeros(7)))


@pytest.mark.parametrize("observation", ["box", "image", "discrete", "binary", "mixed"])
def test_time_left_counts_down_to_a_true_end(observation):
    env = make_env("Random-v0", {"observation": observation}, time_limit=2, time_left=True)
    codec = Codec(env.observation_space)
    seen = [env.reset(seed=1)[0], env.step(5)[0], *env.step(5)[:4:2]]
    assert all(map(env.observation_space.contains, seen[:3])) and seen[3]
    assert [2, 1, 0] in codec.encode(codec.stack(seen[:3])).T.tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("planner.gamma=1 steps=80", "env.time_left"),
        ("planner.cvar=10", "share of the episodes"),
        ("planner=cem +planner.cvar=0.1", "needs fvi or tabular"),
    ],
)
def test_what_cannot_be_planned_is_refused(options, message, vaml_command):
    with pytest.raises((SystemExit, VamlError), match=message):
        vaml_command("train env.id=Reach-v0", QUICK, options)

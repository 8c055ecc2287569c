"""Which columns are numbers, which are categories, and what agents make of them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces
from toys import QUICK

import vaml
from vaml.data import read_episodes
from vaml.errors import VamlError
from vaml.spaces import Categories, Codec, Labels, Record

LOGS = Path(__file__).parent / "logs"
NUMBER = spaces.Box(-np.inf, np.inf, (1,))
RNG = np.random.default_rng(0)


def visits(cells, name="state"):
    rows = (f"{i},{cell},1,1" for i, cell in enumerate(cells))
    return f"episode,{name},reward,terminated", *rows


@pytest.mark.parametrize(
    ("values", "space"),
    [
        ([3, 4, 5], spaces.Discrete(3, start=3)),
        ([0.0, 50.0, 100.0] * 9, Categories([0, 50, 100])),
        ([*range(200)] * 3, spaces.Discrete(200)),
        ([True, False], spaces.Discrete(2)),
        (["None", "NA"], Labels(["NA", "None"])),
        ([1001, 52000, 99001], NUMBER),
        (RNG.integers(1000, size=400), NUMBER),
        (RNG.integers(18, 90, 2000), NUMBER),
        ([*range(0, 5000, 25)] * 9, NUMBER),
        ([*range(58, 70), "07"], spaces.Box(-np.inf, np.inf, (1,))),
    ],
)
def test_codes_are_told_from_amounts(read, values, space):
    assert read(*visits(values)).observation_space == space


def test_any_column_can_be_declared(read):
    assert read(*visits([20, 40] * 5), types={"State": "number"}).observation_space == NUMBER
    assert read(*visits(["007", "012"]), types={"state": "number"}).observations.tolist() == [
        [7],
        [12],
    ]
    halves = read(*visits([0.1, 0.5]), types={"state": "category"})
    assert halves.observation_space == Categories([0.1, 0.5])
    assert "?" in read_episodes(LOGS / "one_bad_cell.csv", types={"state": "category"}).labels
    lines = visits(["0.5,3", "0.7,4"], "x,gear")
    assert read(*lines, state=["x", "gear"]).observation_space.shape == (2,)
    geared = read(*lines, state=["x", "gear"], types={"gear": "category"})
    assert Codec(geared.observation_space).categories == (2,)


@pytest.mark.parametrize(
    ("types", "message"),
    [({"stat": "number"}, "'stat'"), ({"state": "int"}, "number or category"), ("x", "maps")],
)
def test_bad_declarations_are_refused(read, types, message):
    with pytest.raises(VamlError, match=message):
        read(*visits([1]), types=types)


@pytest.mark.parametrize("cell", ["?", "--", "2.5%", '"0,75"', "error", "#DIV/0!", "1O", "inf"])
def test_one_bad_cell_is_named(read, cell):
    with pytest.raises(VamlError, match=r"'state' is .* in line 13"):
        read((LOGS / "one_bad_cell.csv").read_text().replace("?", cell))


@pytest.mark.parametrize("form", ["{}%", "${}", '"{},000"', "{} kg", '"0,{}"'])
def test_a_column_of_dressed_numbers_is_not_labels(read, form):
    with pytest.raises(VamlError, match="in line 2"):
        read(*visits(map(form.format, range(10, 40))))


def test_any_number_of_text_actions_are_categories(read):
    episodes = read(*visits((f"0,sku {i}" for i in range(1100)), "state,action"))
    assert episodes.spaces()[1] == spaces.Discrete(1100)


def test_labels_are_matched_by_their_text(read, tmp_path):
    def log(*grades):
        return read(*visits((f"{g},0.5,{g}" for g in grades), "g,x,action"), state=["g", "x"])

    log("A", "B", "C").save(tmp_path / "all.npz")
    states, actions = map(Codec, read_episodes(tmp_path / "all.npz").spaces())
    assert states.space == Record({"g": Labels("ABC"), "x": spaces.Box(-np.inf, np.inf, ())})
    found = log("C", "B").transitions(states, actions)
    assert (found.states.tolist(), found.actions.tolist()) == ([[0.5, 2], [0.5, 1]], [[2], [1]])
    with pytest.raises(VamlError, match="'D' is outside"):
        log("D").transitions(states, actions)
    with pytest.raises(VamlError, match="in text"):
        log("A").transitions(Codec(spaces.Box(0, 1, (2,))), actions)


def test_rewards_may_be_absent(tmp_path):
    read_episodes(LOGS / "no_reward.csv", {"reward": None, "terminated": None}).save(
        tmp_path / "a.npz"
    )
    episodes = read_episodes(tmp_path / "a.npz")
    assert (episodes.has_rewards, episodes.rewards.tolist()) == (False, [0, 0, 0])


def test_an_agent_takes_only_logged_actions(vaml_command):
    printed = vaml_command(f"train data={LOGS / 'two_actions.csv'} loop.rounds=1 out=run", QUICK)
    assert "action: action (category of 2: -1, 1)" in printed
    assert set(vaml.load_agent("run").act_many([[x] for x in np.linspace(-1, 1, 9)])) <= {-1, 1}


def test_a_plants_export_trains_and_is_evaluated(vaml_command):
    frame = pd.DataFrame(RNG.normal(50, 5, (120, 3)), columns=["temp_C", "kW", "EUR"]).assign(
        timestamp=pd.date_range("2026-03-01", periods=120, freq="min"),
        batch=np.repeat(["B01", "B02", "B03"], 40),
        grade=RNG.choice(["A", "B"], 120),
        tripped=False,
    )
    frame.loc[[7, 70], "temp_C"] = np.nan
    frame.sample(frac=1, random_state=0).to_csv("plant.csv", index=False)
    data = (
        "data=plant.csv columns={episode:batch,step:timestamp,state:[temp_C,grade],action:kW,"
        "reward:EUR,terminated:tripped,truncated:null}"
    )
    printed = vaml_command("train loop.rounds=1 out=run", data, QUICK)
    assert "state: temp_C (number); grade (category of 2: A, B)" in printed
    assert "missing values: 2 in all" in printed
    assert "log_likelihood" in vaml_command("evaluate run=run", data)
    world = vaml.load_world("run")
    by_name = world.predict({"grade": ["B"], "temp_C": [50]}, [[50]])
    assert by_name.tolist() == world.predict([[50, 1]], [[50]]).tolist()
    assert vaml.load_agent("run").act([50, "B"]).shape == (1,)

import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from toys import ACTIONS, OBSERVATIONS

from vaml import Codec, VamlError
from vaml.spaces import Categories, Labels, Record, action_codec, build_space, describe_space

RECORD = Record(
    {"grade": Labels("AB"), "temp": spaces.Box(-np.inf, np.inf, ()), "kW": Categories([0, 50, 100])}
)
SPACES = [
    *OBSERVATIONS.values(),
    *ACTIONS.values(),
    spaces.Box(-np.inf, np.inf, ()),
    spaces.Box(0, np.inf, (2,), np.int64),
    spaces.Discrete(3, dtype=np.int32),
    spaces.Box(0, 1, (2,), bool),
    Labels(["007", "NA"]),
    Categories([-1, 1, 10**15]),
    Categories([0.1, 0.7]),
    RECORD,
]


def flat(space, element):
    return element if isinstance(space, Categories) else spaces.flatten(space, element)


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_elements_survive_a_round_trip(space):
    codec = Codec(space)
    space.seed(0)
    elements = [space.sample() for _ in range(20)]
    rows = codec.encode(codec.stack(elements))
    assert rows.shape == (20, codec.size)
    for row, element in enumerate(elements):
        decoded = codec.element(codec.decode(rows), row)
        assert space.contains(decoded)
        assert np.allclose(flat(space, decoded), flat(space, element))


@pytest.mark.parametrize("space", SPACES, ids=str)
def test_a_described_space_is_rebuilt_with_its_key_order(space):
    rebuilt = build_space(json.loads(json.dumps(describe_space(space), allow_nan=False)))
    assert rebuilt == space
    assert data_equivalence(repr(rebuilt), repr(space))


def test_index_inverts_enumerate():
    codec = Codec(OBSERVATIONS["multidiscrete"])
    assert torch.equal(codec.index(codec.enumerate()), torch.arange(24))


@pytest.mark.parametrize(
    ("space", "batch", "message"),
    [
        (spaces.Discrete(3, start=1), [1, 0], "Row 1 holds"),
        (Categories([-1, 1]), [1, 0], "Row 1 holds"),
        (RECORD, [[1, 20.5]], "Expected 3 columns"),
        (spaces.Discrete(3), [0.5], "Row 0 holds"),
        (spaces.Box(-1, 1, (2,)), [0.0, 0.0], "batch of shape"),
        (spaces.Box(-1, 1, (1,)), [[0.0], [np.nan]], "Row 1 holds a NaN"),
    ],
)
def test_bad_batches_are_refused(space, batch, message):
    with pytest.raises(VamlError, match=message):
        Codec(space).encode(batch)


def test_unsupported_spaces_are_named():
    with pytest.raises(VamlError, match="Text"):
        Codec(spaces.Dict(name=spaces.Text(3)))
    with pytest.raises(VamlError, match="bounded Box"):
        action_codec(spaces.Box(-np.inf, 1, (1,)))


def test_an_unbounded_integer_box_stays_unbounded():
    space = spaces.Box(-np.inf, np.inf, (2,), np.int64)
    codec = Codec(build_space(describe_space(space)))
    assert not codec.space.is_bounded("above")
    assert codec.bounds().tolist() == [[-np.inf] * 2, [np.inf] * 2]
    assert codec.decode(torch.tensor([[-7.2, 1e30]])).tolist() == [[-7, 2**62]]


def test_format_1_wrote_a_missing_integer_bound_as_the_limit():
    space = build_space({"Box": [["0"], [str(2**63 - 1)], "int64"]})
    assert space == spaces.Box(0, np.inf, (1,), np.int64)
    assert Codec(space).bounds().tolist() == [[0], [np.inf]]


def test_a_record_takes_labels_as_text_or_index_and_columns_by_name():
    codec = Codec(RECORD)
    elements = [["B", 20.5, 100], {"kW": 100, "temp": 20.5, "grade": "B"}, np.array([1, 20.5, 100])]
    assert codec.encode(codec.stack(elements)).tolist() == [[20.5, 1, 2]] * 3
    assert codec.decode(torch.tensor([[20.5, 1, 2]])).tolist() == [[1, 20.5, 100]]
    assert not RECORD.contains(np.array([1, 20.5, 57]))
    with pytest.raises(VamlError, match="mix numbers and categories"):
        action_codec(RECORD)

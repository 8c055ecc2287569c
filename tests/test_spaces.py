import json

import numpy as np
import pytest
import torch
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from toys import ACTIONS, OBSERVATIONS

from vaml import Codec, VamlError
from vaml.spaces import action_codec, build_space, describe_space

SPACES = [*OBSERVATIONS.values(), *ACTIONS.values(), spaces.Box(-np.inf, np.inf, ())]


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
        assert np.allclose(spaces.flatten(space, decoded), spaces.flatten(space, element))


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

"""The format, the row order (given `step`) and the column order never change what is read."""

import h5py
import numpy as np
import pandas as pd
import pytest

from vaml.data import read_episodes
from vaml.spaces import describe_space, has_labels

KINDS = {
    "real": lambda rng, n: rng.normal(size=n).round(6),
    "amount": lambda rng, n: rng.integers(10**6, size=n),
    "code": lambda rng, n: rng.integers(4, size=n),
    "setpoint": lambda rng, n: rng.choice([20.0, 40.0, 60.0], n),
    "switch": lambda rng, n: rng.random(n) < 0.5,
    "label": lambda rng, n: rng.choice(["low", "NA", "007", "né"], n),
}


def random_log(seed):
    """A table in order, and its `columns`."""
    rng = np.random.default_rng(seed)
    lengths = rng.integers(1, 9, 12)
    ids, rows = np.repeat(np.arange(12), lengths), lengths.sum()
    steps = np.concatenate([np.arange(length) for length in lengths])
    last = np.diff(ids, append=-1) != 0
    terminated = last & (rng.random(rows) < 0.5)
    kinds = rng.permutation(list(KINDS))
    state = {kind: KINDS[kind](rng, rows) for kind in kinds[: 1 + seed % 3]}
    frame = pd.DataFrame(state).assign(
        run=ids if seed % 2 else [f"run {i}" for i in ids],
        at=pd.Timestamp("2026-03-01") + pd.to_timedelta(steps, "min") if seed % 4 < 2 else steps,
        action=KINDS[kinds[-1]](rng, rows),
        reward=rng.normal(size=rows).round(3),
        terminated=terminated,
        truncated=last & ~terminated,
    )
    return frame, {"episode": "run", "step": "at", "state": list(state)}


def as_arrays(frame):
    return {name: np.array(c.tolist() if c.dtype.kind == "O" else c) for name, c in frame.items()}


def to_hdf5(frame, path):
    with h5py.File(path, "w", track_order=True) as file:
        for name, array in as_arrays(frame).items():
            file[name] = array.astype(str).tolist() if array.dtype.kind in "UM" else array


WRITERS = {
    "log.csv": lambda frame, path: frame.to_csv(path, index=False),
    "log.txt": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", float_format="%.6f"),
    "log.csv.gz": pd.DataFrame.to_csv,
    "log.zip": pd.DataFrame.to_csv,
    "log.xlsx": pd.DataFrame.to_excel,
    "log.parquet": pd.DataFrame.to_parquet,
    "log.npz": lambda frame, path: np.savez(path, **as_arrays(frame)),
    "log.h5": to_hdf5,
}


def contents(episodes):
    found = vars(episodes) | {"spaces": list(map(describe_space, episodes.spaces()))}
    return {name: value for name, value in found.items() if not name.endswith("_space")}


@pytest.mark.parametrize("seed", range(12))
def test_the_same_table_reads_the_same(seed, tmp_path):
    frame, columns = random_log(seed)
    frame.to_csv(tmp_path / "clean.csv", index=False)
    clean = read_episodes(tmp_path / "clean.csv", columns)
    assert clean.rewards == pytest.approx(frame["reward"].tolist())
    assert clean.has_next.tolist() == (~frame["terminated"] & ~frame["truncated"]).tolist()
    assert has_labels(clean.observation_space) == ("label" in columns["state"])
    for name, values in zip(columns["state"], np.atleast_2d(clean.observations.T), strict=True):
        wanted = pd.factorize(frame[name], sort=True)[0] if name == "label" else frame[name]
        assert values == pytest.approx(np.asarray(wanted, float))

    rng = np.random.default_rng(seed)
    for name, write in WRITERS.items():
        write(
            frame.iloc[rng.permutation(len(frame)), rng.permutation(frame.shape[1])],
            tmp_path / name,
        )
        found = read_episodes(tmp_path / name, columns)
        np.testing.assert_equal(contents(found), contents(clean), name)

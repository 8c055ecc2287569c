"""One way in for every kind of data file."""

import os
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

from vaml.data import hdf5, npz
from vaml.data.d4rl import read_d4rl
from vaml.data.episodes import Episodes
from vaml.data.minari_datasets import read_minari
from vaml.errors import VamlError

Columns = Mapping[str, str | Sequence[str] | None]

_NAMES = ("episode", "step", "state", "action", "reward", "next_state", "terminated", "truncated")
_TABLES = (".csv", ".tsv", ".txt", ".parquet", ".pq")


def read_episodes(source: str | Path, columns: Columns | None = None) -> Episodes:
    """Read a CSV, TSV, Parquet, NPZ or HDF5 file, or a Minari dataset by id or path.

    `columns` maps our names to the file's, as in `{"state": ["x", "y"], "reward": "profit"}`.
    `None` in place of a name says that the file has no such column.
    """
    columns = dict(columns or {})
    if unknown := [name for name in columns if name not in _NAMES]:
        raise VamlError(
            f"columns maps our names to the file's, and '{unknown[0]}' is not one of ours: "
            f"{', '.join(_NAMES)}."
        )
    path = _locate(source)
    try:
        return _read(path, columns)
    except VamlError as error:
        raise VamlError(f"{source}: {error}") from error
    except MemoryError as error:
        raise VamlError(f"{source} does not fit in memory. Save fewer episodes.") from error
    except PermissionError as error:
        raise VamlError(f"{source} cannot be opened. Ask for permission to read it.") from error
    except Warning:
        raise
    except Exception as error:  # Each format's parser has its own ways to fail.
        raise VamlError(
            f"{source} is damaged, or not what its name says ({type(error).__name__}: {error}). "
            "Save or copy it again."
        ) from error


def _locate(source: str | Path) -> Path:
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if (path := Path(source).expanduser()).exists():
        return path
    if (minari_root / source).is_dir():
        return minari_root / source
    raise VamlError(
        f"There is no file {source}, nor a Minari dataset of that name in {minari_root}. "
        "Check the path, or fetch the dataset with `minari download`."
    )


def _read(path: Path, columns: Columns) -> Episodes:
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        from vaml.data import tables  # Slow, for pandas.

        read = tables.read_parquet if suffix in (".parquet", ".pq") else tables.read_csv
        return tables.episodes_in(read(path, columns))
    if path.is_dir():
        return read_minari(path)
    if path.name == "main_data.hdf5" and path.with_name("metadata.json").exists():
        return read_minari(path.parent)
    if suffix in (".h5", ".hdf5"):
        return read_d4rl(hdf5.hdf5_keys(path), partial(hdf5.read_hdf5, path), columns)
    if suffix != ".npz":
        raise VamlError("This kind of file is not read. Save it as CSV, Parquet, NPZ or HDF5.")
    if npz.RECORD in (keys := npz.npz_keys(path)):
        return Episodes(**npz.read_saved(path))
    return read_d4rl(keys, partial(npz.read_npz, path), columns)

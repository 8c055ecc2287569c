"""One way in for every kind of data file."""

import os
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vaml.data.episodes import Episodes
from vaml.data.formats import hdf5, npz
from vaml.data.formats.minari import minari_folder, read_minari
from vaml.data.formats.parts import DATA, part_path, part_paths
from vaml.data.formats.recorded import pick_parts
from vaml.data.headers import Columns, check_columns
from vaml.data.summary import printable
from vaml.errors import VamlError

if TYPE_CHECKING:
    from vaml.data.tables import Table

_SUFFIXES = {
    "CSV": (".csv", ".tsv", ".tab", ".txt", ".gz", ".bz2", ".xz", ".zip"),
    "Excel": (".xlsx", ".xlsm"),
    "Parquet": (".parquet", ".pq"),
    "NPZ": (".npz",),
    "HDF5": (".h5", ".hdf5"),
}
_MARKS = ("sep", "decimal", "thousands")
_OPTIONS = {"CSV": ("encoding", *_MARKS), "Excel": ("sheet", "decimal", "thousands")}


def read_episodes(
    source: str | Path,
    columns: Columns | None = None,
    *,
    types: Mapping[str, str] | None = None,
    encoding: str | None = None,
    sep: str | None = None,
    decimal: str | None = None,
    thousands: str | None = None,
    sheet: str | None = None,
) -> Episodes:
    """Read a CSV, Excel, Parquet, NPZ or HDF5 file, or a Minari dataset by id or path.

    `columns` maps our names to the file's, as in `{"state": ["x", "y"], "reward": "profit"}`.
    `None` in place of a name says that the file has no such column. `types` declares columns as
    "number" or "category", or gives a time's format. `encoding`, `sep`, `decimal` and `thousands`
    mean what they do in pandas, and `sheet` names a workbook's sheet.
    """
    columns = check_columns(columns or {})
    sep = "\t" if sep == r"\t" else sep
    decimal = decimal or {",": ".", ".": ","}.get(str(thousands))
    given = zip(
        ("encoding", *_MARKS, "sheet"), (encoding, sep, decimal, thousands, sheet), strict=True
    )
    options = {name: value for name, value in given if value is not None}
    for name in options.keys() & _MARKS:
        if not (isinstance(options[name], str) and len(options[name]) == 1):
            raise VamlError(f"{name} must be one character, such as ',', not {options[name]!r}.")
    path = _locate(source)
    try:
        return _read(path, columns, types or {}, options)
    except VamlError as error:
        raise VamlError(printable(f"{source}: {error}")) from error
    except MemoryError as error:
        raise VamlError(f"{source} does not fit in memory. Save fewer episodes.") from error
    except PermissionError as error:
        raise VamlError(f"{source} cannot be opened. Ask for permission to read it.") from error
    except Warning:
        raise
    except Exception as error:  # Each format's parser has its own ways to fail.
        cause = printable(f"{type(error).__name__}: {error}")
        raise VamlError(
            f"{source} is damaged, or not what its name says ({cause}). Save or copy it again."
        ) from error


def stored_steps(folder: Path) -> Iterator[Episodes]:
    """A run's real steps in order, file by file."""
    steps, path = 0, folder / DATA if (folder / DATA).exists() else part_path(folder, 0)
    while path.exists():
        yield (piece := read_episodes(path))
        path = part_path(folder, steps := steps + len(piece))
    if any(later > path for later in part_paths(folder)):
        raise VamlError(f"{folder} lacks the steps from {steps} on. Restore its files.")


def _is_in_parts(path: Path) -> bool:
    return path.name == DATA and not path.exists() and part_path(path.parent, 0).exists()


def _locate(source: str | Path) -> Path:
    if not str(source).strip():
        raise VamlError("The data's path is empty. Name a file.")
    minari_root = Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser()
    if (path := Path(source).expanduser()).exists() or _is_in_parts(path):
        return path
    if (minari_root / source).is_dir():
        return minari_root / source
    raise VamlError(
        f"There is no file {source}, nor a Minari dataset of that name in {minari_root}. "
        "Check the path, or fetch the dataset with `minari download`."
    )


def _read(path: Path, columns: Columns, types: Any, options: dict[str, Any]) -> Episodes:
    kind = _kind(path)
    if unused := [name for name in options if name not in _OPTIONS.get(kind, ())]:
        raise VamlError(f"{unused[0]}= does not apply to {kind} data. Leave it out.")
    if kind not in ("Minari", "saved"):
        from vaml.data.tables import episodes_in  # Slow, for pandas.

        return episodes_in(_table(kind, path, columns, options), columns, types)
    if types:
        raise VamlError(f"types= does not apply to {kind} data, which has its own. Leave it out.")
    if folder := minari_folder(path):
        return read_minari(folder, columns)
    if _is_in_parts(path):
        whole = Episodes.concatenate(list(stored_steps(path.parent)))
        return Episodes(**pick_parts(vars(whole), columns))
    return Episodes(**pick_parts(npz.read_saved(path), columns))


def _kind(path: Path) -> str:
    if minari_folder(path):
        return "Minari"
    if _is_in_parts(path):
        return "saved"
    if path.is_dir():
        return "imitation" if any(path.glob("data-*.arrow")) else "Parquet"
    for kind, suffixes in _SUFFIXES.items():
        if path.suffix.lower() in suffixes:
            return "saved" if kind == "NPZ" and npz.RECORD in npz.npz_shapes(path) else kind
    raise VamlError("This kind of file is not read. Save it as CSV, Parquet, XLSX, NPZ or HDF5.")


def _table(kind: str, path: Path, columns: Columns, options: dict[str, Any]) -> Table:
    from vaml.data.formats import keyed, parquet, sheets, text

    match kind:
        case "CSV":
            return text.read_text(path, columns, **options)
        case "Excel":
            return sheets.read_workbook(path, columns, **options)
        case "Parquet":
            return parquet.read_parquet(path, columns)
        case "NPZ":
            return keyed.read_keyed(npz.npz_shapes(path), partial(npz.read_npz, path), columns)
        case "HDF5":
            return keyed.read_keyed(hdf5.hdf5_shapes(path), partial(hdf5.read_hdf5, path), columns)
    return keyed.read_trajectories(path, columns)

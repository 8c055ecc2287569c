"""The files in which a run keeps its real steps."""

from pathlib import Path

DATA = "data.npz"


def part_path(folder: Path, first: int) -> Path:
    return folder / f"data-{first:012}.npz"


def part_paths(folder: Path) -> list[Path]:
    return list(folder.glob(f"data-{'[0-9]' * 12}.npz"))

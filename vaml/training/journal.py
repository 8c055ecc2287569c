"""A run's real steps on disk, at a cost that follows the new ones."""

from collections.abc import Iterator
from pathlib import Path

from vaml.data import Episodes
from vaml.data.formats.parts import DATA, part_path, part_paths
from vaml.data.reading import stored_steps
from vaml.spaces.pictures import has_picture

_MOST_MERGED = 2**26  # Bytes of pictures.


class Journal:
    """`data.npz`, and the later steps in files beside it that are named by their first step.

    The files are merged into `data.npz` whenever they hold as many steps as it does, so a step is
    written three times on average. Pictures beyond 64 MB are written once and never merged: then
    `data.npz` becomes the first of the files.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.merged = self.steps = 0
        self._has_picture = False

    def read(self) -> Iterator[Episodes]:
        """Every step in order, file by file."""
        self.merged = self.steps = 0
        for piece in stored_steps(self.folder):
            if not self.steps and (self.folder / DATA).exists():
                self.merged = len(piece)
            self._count(piece, self.steps)
            yield piece

    def append(self, episodes: Episodes, first: int | None = None) -> None:
        """Add steps. With the same `first` step as the last ones, they take their place."""
        first = self.steps if first is None else first
        episodes.save(part_path(self.folder, first))
        self._count(episodes, first)

    def merge(self, always: bool = False) -> None:
        whole = self.folder / DATA
        files = [*part_paths(self.folder), *[whole] * whole.exists()]
        if self._has_picture and sum(path.stat().st_size for path in files) > _MOST_MERGED:
            if self.merged:
                whole.replace(part_path(self.folder, 0))
            self.merged = 0
        elif self.steps > self.merged and (always or self.steps >= 2 * self.merged):
            Episodes.concatenate(list(self.read())).save(whole)
            self.merged = self.steps
        if self.steps == self.merged:
            for path in part_paths(self.folder):
                path.unlink()

    def _count(self, episodes: Episodes, first: int) -> None:
        self.steps = first + len(episodes)
        self._has_picture = has_picture(episodes.observation_space)

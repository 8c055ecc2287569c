"""A run's real steps on disk, at a cost that follows the new ones."""

import dataclasses
from pathlib import Path

from vaml.data import Episodes, arrays, read_episodes
from vaml.data.masks import join_masks
from vaml.errors import VamlError

DATA = "data.npz"
_COLUMNS = ("observations", "actions", "rewards", "next_observations", "terminated", "truncated")


class Journal:
    """`data.npz`, and the later steps in files beside it that are named by their first step.

    The files are merged into `data.npz` whenever they hold as many steps as it does, so a step is
    written three times on average.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.merged = self.steps = 0

    def read(self) -> Episodes | None:
        """Every step, in order."""
        pieces = [read_episodes(self.folder / DATA)] if (self.folder / DATA).exists() else []
        self.merged = self.steps = sum(map(len, pieces))
        while (path := self._part(self.steps)).exists():
            pieces.append(read_episodes(path))
            self.steps += len(pieces[-1])
        if any(path > self._part(self.steps) for path in self._parts()):
            raise VamlError(
                f"{self.folder} lacks the steps from {self.steps} on. Restore its files."
            )
        if len(pieces) < 2:
            return pieces[0] if pieces else None
        joined = {name: arrays.concatenate([getattr(p, name) for p in pieces]) for name in _COLUMNS}
        masks = [piece.action_masks for piece in pieces]
        joined["action_masks"] = join_masks(masks, list(map(len, pieces)))
        return dataclasses.replace(pieces[-1], has_next=None, **joined)  # type: ignore[arg-type]

    def append(self, episodes: Episodes, first: int | None = None) -> None:
        """Add steps. With the same `first` step as the last ones, they take their place."""
        first = self.steps if first is None else first
        episodes.save(self._part(first))
        self.steps = first + len(episodes)

    def merge(self, always: bool = False) -> None:
        if self.steps > self.merged and (always or self.steps >= 2 * self.merged):
            episodes = self.read()
            assert episodes is not None
            episodes.save(self.folder / DATA)
            self.merged = self.steps
        if self.steps == self.merged:
            for path in self._parts():
                path.unlink()

    def _part(self, first: int) -> Path:
        return self.folder / f"data-{first:012}.npz"

    def _parts(self) -> list[Path]:
        return list(self.folder.glob(f"data-{'[0-9]' * 12}.npz"))

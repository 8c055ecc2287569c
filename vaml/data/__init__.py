"""Experience: logged episodes in NumPy, their readers, and encoded batches."""

from vaml.data.episodes import Episodes
from vaml.data.formats.replay_buffers import from_replay_buffer
from vaml.data.reading import read_episodes
from vaml.data.replay import Replay
from vaml.data.spreadsheets import write_csv
from vaml.data.successors import Successors
from vaml.data.summary import summarise
from vaml.data.transitions import Transitions

__all__ = [
    "Episodes",
    "Replay",
    "Successors",
    "Transitions",
    "from_replay_buffer",
    "read_episodes",
    "summarise",
    "write_csv",
]

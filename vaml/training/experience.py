"""Getting real steps, logged or just played, into a loop's replay."""

import warnings
from collections.abc import Iterator

from torch import Tensor

from vaml.data import Episodes, Replay, Transitions
from vaml.data.checks import as_dataset
from vaml.data.masks import MaskLog
from vaml.envs.play import Row, episodes_of
from vaml.errors import VamlError
from vaml.models import World
from vaml.spaces import Window

_LEAST_ENCODED = 12_000  # Planners count the steps that they are shown.
_OUT_OF_BOUNDS = (
    "The environment leaves the bounds of its observation_space. Its steps are stored and learned "
    "as they are, but predictions and simulations keep within the bounds. Declare wider ones."
)


class Experience:
    """A replay in a world's terms, with the action masks of its steps."""

    def __init__(self, world: World) -> None:
        self.world, self.masks = world, MaskLog()
        self.replay = Replay(world.observations, world.actions, world.window.length)

    def pieces(self) -> Iterator[Transitions]:
        """More steps than a summary holds, since they are about to be encoded."""
        most = max(16 * self.world.window.most_rows, _LEAST_ENCODED)
        most = min(most, Window(self.world.states).most_rows)
        return self.replay.in_pieces(self.replay.spaced(most))

    def load(
        self, data: Transitions | Episodes | None, masks: Tensor | None, collecting: bool
    ) -> tuple[Transitions | None, Transitions | None]:
        """Fill the replay. Gives its steps, or a summary of many, and those held out."""
        world, held_out = self.world, None
        codecs, most = (world.observations, world.actions), world.window.most_rows
        if isinstance(data, Episodes) and (count := int(data.usable.sum())) > most:
            cut = count - (0 if collecting else min(round(count / 10), most))
            self.masks.add(0, None if masks is None else masks[:cut])
            self.replay.add_episodes(data, cut)
            held_out = None if collecting else data.transitions(*codecs, slice(cut, None))
            return self.replay.summary(), held_out
        data = data.transitions(*codecs) if isinstance(data, Episodes) else data
        data = data and as_dataset(data, *codecs, world.low.dtype)
        if not collecting:
            if data is None or data.rows < 2:
                raise VamlError(
                    "There is nothing to learn from. Give steps, or data with more rows."
                )
            masks = None if masks is None else masks[~data.held_out(0.1)]
            data, held_out = data.split(0.1)
        if data:
            self.masks.add(0, masks)
            self.replay.add(Transitions.concatenate([data]))
        return data, held_out

    def remember(self, rows: list[Row]) -> None:
        """Move rows into the replay. Their episode may go on."""
        if rows:
            codecs = self.world.observations, self.world.actions
            episodes = episodes_of(rows, *codecs)
            steps = episodes.transitions(*codecs)
            self.masks.add(len(self.replay), episodes.masks(codecs[1]))
            steps.truncated[-1] = rows[-1].truncated
            self.replay.add(steps)
            if not steps.next_states.clamp(*codecs[0].bounds()).equal(steps.next_states):
                warnings.warn(_OUT_OF_BOUNDS, stacklevel=1)
            rows.clear()

    def fit_masks(self, updates: int) -> None:
        """Teach the world which actions its states allow, if any step had a mask."""
        if self.masks:
            rows, masks = self.masks.summary()
            states = self.world.encoded(self.replay.in_pieces(rows)).states
            self.world.allowed.fit(states, masks.to(states.device), updates)

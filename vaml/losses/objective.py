"""What every trainer of a world minimises."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

from torch import Tensor, nn

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.features import FeatureMap, Features, History
from vaml.losses.inputs import check_model
from vaml.losses.likelihood import likelihood
from vaml.losses.term import Term
from vaml.models import World


class Objective(nn.Module):
    """A weighted sum of terms for the transition model, plus the loss of the world's heads.

    Batches and data are steps between the model's states. A term without features of its own
    reads those of the `planner` that each call is given.
    """

    def __init__(
        self, world: World, terms: Term | Mapping[str, Term], planner: nn.Module | None = None
    ) -> None:
        super().__init__()
        check_model(world.model)
        self.terms = {terms.loss.__name__: terms} if isinstance(terms, Term) else dict(terms)
        world.encoder.reconstructs = any(term.loss is likelihood for term in self.terms.values())
        # Fixed maps and past values are stored and moved here. A critic stays its owner's.
        self.maps: Any = nn.ModuleDict()
        self.histories: Any = nn.ModuleDict()
        planners = set(planner.modules()) if planner else set()
        for name, term in self.terms.items():
            source = _source(term, planner)
            term.check(world.model, source)
            if term.length and isinstance(source, nn.Module):
                self.histories[name] = History(source, term.length)
            if isinstance(source, FeatureMap) and source not in planners:
                self.maps[name] = source

    def prepare(self, world: World, data: Transitions, complete: bool = True) -> None:
        """See all the training data before a stretch of updates."""
        for features in self.maps.values():
            features.calibrate(data.states)
        for term in self.terms.values():
            term.prepare(world.model, data, complete)

    def finish(self, planner: nn.Module) -> None:
        """Remember the values with which a round ends."""
        for name, history in self.histories.items():
            history.remember(_source(self.terms[name], planner))

    def forward(
        self, world: World, batch: Transitions, planner: nn.Module | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and each loss by name."""
        total = world.head_loss(batch).mean()
        losses = {"heads": total}
        if (share := world.encoder.prediction) < 1:
            batch = batch._replace(states=batch.states.detach().lerp(batch.states, share))
        for name, term in self.terms.items():
            losses[name] = term(world.model, batch, self._features(name, planner))
            total = total.add(losses[name], alpha=term.weight)
        return total, losses

    def _features(self, name: str, planner: nn.Module | None) -> Features | None:
        source = _source(self.terms[name], planner)
        if name not in self.histories:
            return source
        versions: Any = partial(self.histories[name], source)
        versions.smooth = getattr(source, "smooth", True)
        return versions


def check_finite(losses: Iterable[tuple[str, Tensor]]) -> None:
    for name, loss in losses:
        if not loss.isfinite():
            raise VamlError(
                f"The {name} loss became {loss.item()}. Lower the learning rate, and check the "
                "scale of rewards and observations, and any reward function or critic of yours."
            )


def _source(term: Term, planner: nn.Module | None) -> Any:
    return getattr(planner, term.reads, None) if term.features is None else term.features

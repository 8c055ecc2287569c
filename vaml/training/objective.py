"""What both Lightning modules minimise."""

from collections.abc import Iterable, Mapping

from torch import Tensor, nn

from vaml.data import Transitions
from vaml.errors import VamlError
from vaml.losses import Term
from vaml.models import World


class Objective(nn.Module):
    """A weighted sum of terms for the transition model, plus the loss of the world's heads."""

    def __init__(self, world: World, terms: Term | Mapping[str, Term]) -> None:
        super().__init__()
        self.terms = {terms.loss.__name__: terms} if isinstance(terms, Term) else dict(terms)
        self.stored = nn.ModuleList(self.terms.values())
        for term in self.terms.values():
            term.check(world.model)

    def prepare(self, world: World, data: Transitions, complete: bool = True) -> None:
        world.calibrate(data)
        for term in self.terms.values():
            term.prepare(world.model, data, complete)

    def see(self, world: World, data: Transitions) -> None:
        for term in self.terms.values():
            term.see(world.model, data)

    def forward(self, world: World, batch: Transitions) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and each loss by name."""
        total = world.head_loss(batch).mean()
        losses = {"heads": total}
        for name, term in self.terms.items():
            losses[name] = term(world.model, batch)
            total = total.add(losses[name], alpha=term.weight)
        return total, losses


def check_finite(losses: Iterable[tuple[str, Tensor]]) -> None:
    for name, loss in losses:
        if not loss.isfinite():
            raise VamlError(
                f"The {name} loss became {loss.item()}. Lower the learning rate, and check the "
                "scale of rewards and observations, and any reward function or critic of yours."
            )

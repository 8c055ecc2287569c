"""A loss as trainers use it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from vaml.data import Successors, Transitions
from vaml.data.checks import check_output
from vaml.errors import VamlError
from vaml.features import Features
from vaml.features.expectation import is_smooth
from vaml.features.values import weights_behind
from vaml.losses.anchored import LATENT_ANCHOR, anchor_weights, anchored
from vaml.losses.inputs import checked
from vaml.losses.likelihood import likelihood
from vaml.losses.vagram import vagram
from vaml.models import FiniteExponential, Model, Shifted
from vaml.spaces import Latent


class Term:
    """One term of a weighted sum: a loss, with what it reads and its kind of batch.

    Without `features` of its own, it `reads` the planner's "features" or its "value". With
    `length`, it reads that many versions of them, one from each of the last rounds. With `draws`
    the loss gets the `Successors` of the pairs that were drawn so often. `options` go to the loss.
    """

    def __init__(
        self,
        loss: Callable[..., Tensor],
        features: Features | None = None,
        weight: float = 1.0,
        reads: str = "features",
        length: int | None = None,
        draws: int | None = None,
        **options: Any,
    ) -> None:
        if reads not in ("features", "value"):
            raise VamlError(f"A loss reads features or value, not {reads!r}.")
        if not weight >= 0:
            raise VamlError(f"A loss's weight must be 0 or more, not {weight}.")
        self.loss, self.features, self.weight, self.options = loss, features, weight, options
        self.reads, self.length, self.draws = reads, length, draws
        self.successors: Successors | None = None
        self.critic_weights: list[Tensor] = []

    def check(self, model: Model, features: Features | None) -> None:
        """Refuse, before any training, what this loss cannot do with this model."""
        name = "vaml" if self.loss is anchored else self.loss.__name__
        if features is None and self.loss is not likelihood:
            raise VamlError(
                f"The {name} loss needs a value. Give features= or critic=, or use loss=mle."
            )
        if self.draws and not (isinstance(model, FiniteExponential) and model.actions.finite):
            raise VamlError(
                f"The {name} loss needs repeated next-state draws and an exact model: finite "
                "spaces, with model=exponential. Otherwise use loss=vaml."
            )
        if self.loss is vagram and (model.states.categories or not is_smooth(features)):
            raise VamlError(
                "The vagram loss needs the value's gradient: only Box observations, and a "
                "planner with a smooth value. Otherwise use loss=vaml."
            )

    def prepare(self, model: Model, data: Transitions, complete: bool = True) -> None:
        """See all the data before a stretch of updates.

        While it is not `complete`, a loss that lacks repeated draws waits for more.
        """
        if self.features is not None:
            with torch.enable_grad(), torch.random.fork_rng(devices=[]):
                values = self.features(states := data.states[:3].detach().clone())
            rows, rest = len(states), getattr(values, "shape", ())[1:]
            check_output(f"For {rows} states, a critic", values, (rows, *rest))
            self.critic_weights = weights_behind(values)
        if self.loss is anchored:
            count = model.window.new.continuous if isinstance(model, Shifted) else None
            self.options["weights"] = anchor_weights(data, model.states, model.actions, count)
            if self.options.get("anchor") is None and isinstance(model.states.space, Latent):
                self.options["anchor"] = LATENT_ANCHOR
        if self.draws:
            with suppress(*[] if complete else [VamlError]):
                self.successors = Successors.repeated(data, model.states, self.draws)

    def __call__(self, model: Model, batch: Transitions, features: Features | None) -> Tensor:
        """The unweighted mean loss, on `batch` or on as many successors."""
        chosen: Transitions | Successors
        chosen = batch = checked(model, batch)
        if self.successors:
            rows = torch.randint(
                len(self.successors.draws), [batch.rows], device=batch.states.device
            )
            chosen = self.successors.take(rows)
        elif self.draws:
            return batch.rewards.new_zeros(())
        loss = self.loss(model, chosen, features, **self.options).mean()
        if torch.is_grad_enabled() and not loss.requires_grad:
            raise VamlError(
                "No gradient passes through your critic or features. Write them in torch, without "
                "no_grad or detach, or set their attribute smooth = False to use score functions."
            )
        return loss

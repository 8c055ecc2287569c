"""A loss as trainers use it."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from vaml.data import Outcomes, Transitions, Windows
from vaml.errors import VamlError, check_positive
from vaml.features import FeatureMap, Features, History
from vaml.features.expectation import is_smooth
from vaml.losses.likelihood import likelihood
from vaml.losses.vagram import vagram
from vaml.models import FiniteExponential, Model
from vaml.networks import borrow


class Term(nn.Module):
    """One term of a weighted sum: a loss, with its features and its kind of batch.

    With `horizon` the loss gets `Windows` of that many steps. With `draws` it gets the `Outcomes`
    of the pairs that were drawn so often. `options` go to the loss.
    """

    features: Features | None

    def __init__(
        self,
        loss: Callable[..., Tensor],
        features: Features | None = None,
        weight: float = 1.0,
        horizon: int | None = None,
        draws: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        if horizon is not None:
            check_positive(horizon=horizon)
        self.loss, self.weight, self.options = loss, weight, options
        self.horizon, self.draws = horizon, draws
        # Fixed maps and histories are stored and moved with the term; a critic stays its owner's.
        self.owned = features if isinstance(features, FeatureMap | History) else None
        borrow(self, features=features)
        self.outcomes: Outcomes | None = None

    def check(self, model: Model) -> None:
        """Refuse, before any training, what this loss cannot do with this model."""
        name, features = self.loss.__name__, self.features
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
        if self.horizon and self.draws:
            raise VamlError("A term takes either horizon or draws, not both.")

    def see(self, model: Model, data: Transitions, complete: bool = True) -> None:
        """Take the data, in order, that windows and outcomes come from.

        While it is not `complete`, a loss that lacks repeated draws waits for more.
        """
        self.data = data
        if self.draws:
            with suppress(*[] if complete else [VamlError]):
                self.outcomes = Outcomes.repeated(data, model.states, self.draws)

    def prepare(self, model: Model, data: Transitions, complete: bool = True) -> None:
        """See all the training data, and adapt the features, before a stretch of updates."""
        self.see(model, data, complete)
        if isinstance(self.owned, FeatureMap):
            self.owned.calibrate(data.states)
        elif isinstance(self.owned, History):
            self.owned.remember()

    def forward(self, model: Model, batch: Transitions) -> Tensor:
        """The unweighted mean loss, on `batch` or on as many windows or outcomes."""

        def rows(count: int) -> Tensor:
            return torch.randint(count, [batch.rows], device=batch.states.device)

        chosen: Transitions | Windows | Outcomes = batch
        if self.horizon:
            chosen = Windows.at(self.data, rows(self.data.rows), self.horizon)
        elif self.outcomes:
            chosen = self.outcomes.take(rows(len(self.outcomes.draws)))
        elif self.draws:
            return batch.rewards.new_zeros(())
        loss = self.loss(model, chosen, self.features, **self.options).mean()
        if torch.is_grad_enabled() and not loss.requires_grad:
            raise VamlError(
                "No gradient passes through your critic or features. Write them in torch, without "
                "no_grad or detach, or set their attribute smooth = False to use score functions."
            )
        return loss

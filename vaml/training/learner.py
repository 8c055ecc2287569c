"""Fitting a world under the user's own `Trainer` and `DataLoader`."""

import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import lightning
import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset

from vaml.data import Transitions
from vaml.diagnostics import measure_horizon
from vaml.features.relevance import aim_lasso
from vaml.losses import Term
from vaml.models import World
from vaml.optimiser import adam
from vaml.training.objective import Objective, check_finite


class WorldLearner(lightning.LightningModule):
    """Fits a world to batches that hold the six columns of `Transitions`.

    The world takes its scales from the training set when fitting starts. If there is a
    validation set, `world.horizon` is measured on it when fitting ends.
    """

    def __init__(
        self, world: World, loss: Term | Mapping[str, Term], learning_rate: float = 3e-3
    ) -> None:
        super().__init__()
        self.world, self.learning_rate = world, learning_rate
        self.objective = Objective(world, loss)
        self._training: Transitions | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return adam(self.world, self.learning_rate)

    def on_train_start(self) -> None:
        observed = self._gather(self.trainer.train_dataloader)
        aim_lasso(self.world, observed, self.world.observations, self.world.actions)
        self._training = self.world.calibrate(observed)
        self.objective.prepare(self.world, self._training)

    def training_step(self, batch: Sequence[Tensor]) -> Tensor:
        steps, decoding = self.world.encoder.for_learning(Transitions(*batch))
        total, losses = self.objective(self.world, steps)
        total = total if decoding is None else total + decoding
        if not total.isfinite():
            check_finite(losses.items())
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        if every and (self.global_step + 1) % every == 0:  # Logging costs as much as a small step.
            self.log_dict({f"loss/{name}": loss for name, loss in losses.items()})
        return total

    def on_validation_start(self) -> None:
        self._show(self.world.encoder.transitions(self._gather(self.trainer.val_dataloaders)))

    def on_validation_end(self) -> None:
        if self._training:
            self._show(self._training)

    def validation_step(self, batch: Sequence[Tensor]) -> None:
        data = self.world.encoder.transitions(Transitions(*batch))
        _, losses = self.objective(self.world, data)
        named = {f"held_out/{name}": loss for name, loss in losses.items()}
        self.log_dict(named, batch_size=data.rows, sync_dist=True)

    def on_train_end(self) -> None:
        if self.trainer.val_dataloaders is not None:
            measure_horizon(self.world, self._gather(self.trainer.val_dataloaders))

    def _show(self, data: Transitions) -> None:
        """Give the terms the set that their next batches come from."""
        with torch.inference_mode(False):
            for term in self.objective.terms.values():
                term.prepare(self.world.model, data)

    def _gather(self, loader: Any) -> Transitions:
        """Everything that a loader holds, in its dataset's order. A jump ends an episode."""
        batches: Iterable[Sequence[Tensor]] = loader
        if isinstance(loader, DataLoader):
            if isinstance(loader.dataset, torch.utils.data.TensorDataset):
                batches = [loader.dataset.tensors]
            elif not isinstance(loader.dataset, IterableDataset):
                size = loader.batch_size and 4096
                batches = DataLoader(loader.dataset, size, collate_fn=loader.collate_fn)
        data = Transitions(*map(torch.cat, zip(*batches, strict=True))).to(self.device)
        jumps = (data.next_states != data.states.roll(-1, 0)).any(-1) & ~data.ends
        if jumps.sum() > data.rows / 2:
            warnings.warn(
                "This dataset's rows are not in the order of their episodes, so start states, "
                "rollouts and the horizon see single steps. Split it with Transitions.split.",
                stacklevel=2,
            )
        return data._replace(truncated=data.truncated | jumps)

"""Fitting a world under the user's own `Trainer` and `DataLoader`."""

import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import lightning
import torch
from lightning.pytorch.utilities import CombinedLoader
from torch import Tensor
from torch.nn.utils import clip_grad_norm_, clip_grad_value_
from torch.utils.data import DataLoader, IterableDataset

from vaml.data import Transitions
from vaml.data.checks import as_transitions
from vaml.diagnostics import measure_horizon
from vaml.errors import VamlError
from vaml.features.relevance import aim_lasso
from vaml.losses import Term
from vaml.losses.objective import Objective, check_finite
from vaml.models import World
from vaml.optimiser import adam


class WorldLearner(lightning.LightningModule):
    """Fits a world to batches that hold the six columns of `Transitions`.

    The world takes its scales from the training set when fitting starts. If there is a
    validation set, `world.horizon` is measured on it for each checkpoint and when fitting ends.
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

    def configure_gradient_clipping(
        self, optimizer: Any, gradient_clip_val: Any = None, gradient_clip_algorithm: Any = None
    ) -> None:
        """Lightning will not clip for a fused optimiser under autocast, though bf16 allows it."""
        if gradient_clip_val and self.trainer.precision == "16-mixed":
            raise VamlError("Gradients cannot be clipped under 16-mixed. Use bf16-mixed.")
        if gradient_clip_val:
            clip: Any = clip_grad_value_ if gradient_clip_algorithm == "value" else clip_grad_norm_
            clip(self.world.parameters(), gradient_clip_val)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """None for weight averaging, which would spoil flags, indices and infinite bounds."""
        return iter(())

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._measure_horizon()
        state = checkpoint["state_dict"]  # Under weight averaging, a copy's with stale buffers.
        state.update({name: buffer for name, buffer in self.named_buffers() if name in state})

    def on_train_start(self) -> None:
        observed = self._gather(self.trainer.train_dataloader)
        aim_lasso(self.world, observed, self.world.window.codec, self.world.actions)
        self._training = self.world.calibrate(observed)
        self.objective.prepare(self.world, self._training)

    def training_step(self, batch: Any) -> Tensor:
        steps, decoding = self.world.encoder.for_learning(self._named(batch))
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

    def validation_step(self, batch: Any, batch_idx: int = 0, dataloader_idx: int = 0) -> None:
        data = self.world.encoder.transitions(self._named(batch))
        _, losses = self.objective(self.world, data)
        named = {f"held_out/{name}": loss for name, loss in losses.items()}
        self.log_dict(named, batch_size=data.rows, sync_dist=True)

    def on_train_end(self) -> None:
        assert self._training is not None
        self.world.fit_random_rewards(self._training)
        self._measure_horizon()

    def _measure_horizon(self) -> None:
        if self.world.calibrated and self.trainer.val_dataloaders is not None:
            measure_horizon(self.world, self._gather(self.trainer.val_dataloaders))

    def _named(self, batch: Any) -> Transitions:
        world = self.world
        return as_transitions(batch, world.window.codec, world.actions, world.low.dtype)

    def _show(self, data: Transitions) -> None:
        """Give the terms the set that their next batches come from."""
        with torch.inference_mode(False):
            for term in self.objective.terms.values():
                term.prepare(self.world.model, data)

    def _gather(self, loaders: Any) -> Transitions:
        """Everything that loaders hold, in their datasets' order. A jump ends an episode."""
        every = loaders if isinstance(loaders, CombinedLoader) else CombinedLoader(loaders)
        batches = [self._named(batch) for loader in every.flattened for batch in _in_order(loader)]
        data = self.world.checked(Transitions(*map(torch.cat, zip(*batches, strict=True))))
        data = data.to(self.device)
        jumps = (data.next_states != data.states.roll(-1, 0)).any(-1) & ~data.ends
        if jumps.sum() > data.rows / 2:
            warnings.warn(
                "This dataset's rows are not in the order of their episodes, so start states, "
                "rollouts and the horizon see single steps. Split it with Transitions.split.",
                stacklevel=2,
            )
        return data._replace(truncated=data.truncated | jumps)


def _in_order(loader: Any) -> Iterable[Any]:
    """A loader's batches, unshuffled and large."""
    if not isinstance(loader, DataLoader) or isinstance(loader.dataset, IterableDataset):
        return loader
    if isinstance(loader.dataset, torch.utils.data.TensorDataset):
        return [loader.dataset.tensors]
    return DataLoader(loader.dataset, loader.batch_size and 4096, collate_fn=loader.collate_fn)

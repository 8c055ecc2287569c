"""Fitting a return density by minibatches."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning import LightningModule, Trainer
from lightning.pytorch.loggers import TensorBoardLogger
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor
from torch.utils.data import BatchSampler, DataLoader, RandomSampler, TensorDataset

from vaml.errors import VamlError, check_positive

if TYPE_CHECKING:  # Training a world does not need scikit-learn.
    from vaml.maxent import ReturnDensity


class ReturnLearner(LightningModule):
    """Minimises a density's negative log-likelihood on batches of `(states, returns)`.

    That is the Max-Ent dual, so with cells it reaches the solution of `density.fit`. The learning
    rate decays to zero, since otherwise the batches' noise keeps it from settling there.
    """

    def __init__(self, density: ReturnDensity, learning_rate: float = 0.01) -> None:
        super().__init__()
        check_positive(learning_rate=learning_rate)
        self.density, self.learning_rate = density, learning_rate

    def training_step(self, batch: tuple[Tensor, Tensor]) -> Tensor:
        loss = self.density.nll(*batch).mean()
        if not loss.isfinite():
            raise VamlError("The loss is not finite. Check the states, or lower learning_rate.")
        self.log("returns/nll", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor]) -> None:
        self.log("returns/validation_nll", self.density.nll(*batch).mean(), sync_dist=True)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        optimizer = torch.optim.Adam(self.parameters(), self.learning_rate)
        steps = int(self.trainer.estimated_stepping_batches)
        decay = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": decay, "interval": "step"}}


def train_density(
    density: ReturnDensity,
    states: Tensor,
    returns: Tensor,
    log_dir: str | Path,
    steps: int = 1000,
    batch_size: int = 256,
    learning_rate: float = 0.01,
    **trainer_options: Any,
) -> ReturnDensity:
    """Train `density` in place, with TensorBoard events in `log_dir`."""
    check_positive(steps=steps, batch_size=batch_size)
    density.check_samples(states.numpy(force=True), returns.numpy(force=True))
    samples = TensorDataset(states, returns)
    draws = RandomSampler(samples, num_samples=steps * batch_size)
    batches = DataLoader(samples, sampler=BatchSampler(draws, batch_size, False), batch_size=None)
    defaults: dict[str, Any] = {
        "max_steps": steps,
        "accelerator": "cpu",
        "logger": TensorBoardLogger(log_dir, name="", default_hp_metric=False),
        "log_every_n_steps": max(1, steps // 100),
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
    }
    with warnings.catch_warnings():
        # The data is in memory, and validation is optional.
        warnings.filterwarnings("ignore", ".*(LeafSpec|many workers|validation_step|not used).*")
        Trainer(**defaults | trainer_options).fit(ReturnLearner(density, learning_rate), batches)
    return density

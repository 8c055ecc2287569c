"""A fitted model of returns: what users query, save and load."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from vaml import storage
from vaml.errors import VamlError
from vaml.features import Aggregation, FeatureMap
from vaml.maxent.distribution import ReturnDistribution
from vaml.maxent.evidence import MOST_UNKNOWN, Evidence
from vaml.maxent.partition import Partition
from vaml.maxent.states import ContinuousStates, States
from vaml.registry import register
from vaml.spaces import Codec

_CHUNK = 2048


@register("returns", "model")
class ReturnModel(nn.Module):
    """The distribution of the discounted return from each state. Batched NumPy in and out.

    A state's distribution on the `atoms` is the mean, over `members`, of the row of `probs` for its
    cell. `partition` holds the cells to report, in order of mean return, and `counts` and
    `cell_probs` their logged steps and mean distributions. `estimator` says in words how these were
    found, and `markov` whether the log passed for Markov. Where `evidence` is lacking, answers are
    NaN.
    """

    def __init__(
        self,
        states: States,
        atoms: Tensor,
        members: Sequence[Partition],
        probs: Sequence[Tensor],
        partition: Partition,
        counts: Tensor,
        cell_probs: Tensor,
        gamma: float,
        estimator: str,
        evidence: Evidence | None = None,
        markov: bool = True,
    ) -> None:
        super().__init__()
        self.states, self.atoms, self.members, self.probs = states, atoms, list(members), probs
        self.partition, self.counts = partition, counts.numpy()
        self.gamma, self.estimator, self.markov = gamma, estimator, markov
        self.evidence = evidence
        self.cell_unknown = evidence.reported if evidence else np.zeros(len(counts))
        self.cells = self._unless_unknown(cell_probs, self.cell_unknown)

    def forward(self, states: Any) -> ReturnDistribution:
        return self._distribution(self.states.encode(states))

    def mean(self, states: Any) -> np.ndarray:
        return self._evaluate(lambda distribution, _: distribution.mean, states, 0.0)

    def std(self, states: Any) -> np.ndarray:
        return self._evaluate(lambda distribution, _: distribution.stddev, states, 0.0)

    def cdf(self, states: Any, value: ArrayLike) -> np.ndarray:
        """P(G ≤ value). Here and below, give one number for all states, or one for each."""
        return self._evaluate(ReturnDistribution.cdf, states, value)

    def quantile(self, states: Any, level: ArrayLike) -> np.ndarray:
        check_levels(level, allow_zero=True)
        return self._evaluate(ReturnDistribution.icdf, states, level)

    def cvar(self, states: Any, level: ArrayLike) -> np.ndarray:
        """The mean of the worst `level` share of returns."""
        check_levels(level)
        return self._evaluate(ReturnDistribution.cvar, states, level)

    def cell(self, states: Any) -> np.ndarray:
        """The reported cell of each state; -1 for a discrete state that was never seen."""
        return self.partition.apply_to(self.states.encode(states))

    def seen(self, states: Any) -> np.ndarray:
        """Whether a discrete state was logged, or a continuous one is within the logged range."""
        return self.states.seen(self.states.encode(states))

    def count(self, states: Any) -> np.ndarray:
        """The logged steps from each discrete state, or from each continuous one's cell."""
        if isinstance(self.states, ContinuousStates):
            return self.counts[self.cell(states)]
        if self.evidence is None:
            raise VamlError("This model was saved without each state's count. Fit it again.")
        return self.evidence.counts[self.evidence.partition.apply_to(self.states.encode(states))]

    def unknown(self, states: Any) -> np.ndarray:
        """The discounted share of each state's future that lies beyond what the log can tell."""
        return self._unknown(self.states.encode(states))

    def aggregation(self, codec: Codec) -> FeatureMap:
        """Indicators of the cells, on states that `codec` encodes. Unseen states share one more."""
        if isinstance(self.states, ContinuousStates):
            if codec.size != len(self.states.low):
                raise VamlError(
                    f"These cells divide states of {len(self.states.low)} coordinates, but "
                    f"{codec.space} has {codec.size}. Fit returns in the same environment."
                )
            return LearnedAggregation(codec, self.partition)
        if not codec.finite or codec.size != 1:
            raise VamlError(
                f"These cells divide discrete states, not {codec.space}. Fit returns in the same "
                "environment."
            )
        if self.states.text:
            raise VamlError("These cells divide text labels, which a space does not number.")
        cells = self.cell(codec.decode(codec.enumerate()))
        return Aggregation(codec, torch.from_numpy(cells % (self.partition.size + 1)))

    def save(self, directory: str | Path) -> None:
        storage.save(directory, returns=self)

    def _distribution(self, encoded: np.ndarray) -> ReturnDistribution:
        rows = torch.from_numpy(encoded)
        total = torch.zeros(len(rows), len(self.atoms), dtype=torch.float64)
        for member, probs in zip(self.members, self.probs, strict=True):
            total += probs[member(rows)]
        return self._unless_unknown(total, self._unknown(encoded))

    def _unknown(self, encoded: np.ndarray) -> np.ndarray:
        if self.evidence is None:
            return np.zeros(len(encoded))
        return self.evidence.unknown[self.evidence.partition.apply_to(encoded)]

    def _unless_unknown(self, probs: Tensor, unknown: np.ndarray) -> ReturnDistribution:
        lacking = torch.from_numpy(unknown > MOST_UNKNOWN)
        return ReturnDistribution(self.atoms, probs.masked_fill(lacking[:, None], torch.nan))

    def _evaluate(
        self, statistic: Callable[[Any, Tensor], Tensor], states: Any, argument: ArrayLike
    ) -> np.ndarray:
        encoded, arguments = self.states.encode(states), torch.tensor(np.array(argument, float))
        if arguments.shape not in [(), (len(encoded),)] or arguments.isnan().any():
            raise VamlError(f"Give one number, or one for each of the {len(encoded)} states.")
        arguments = arguments.expand(len(encoded))
        results = np.empty(len(encoded))
        for start in range(0, len(encoded), _CHUNK):
            rows = slice(start, start + _CHUNK)
            results[rows] = statistic(self._distribution(encoded[rows]), arguments[rows]).numpy()
        return results


@register("features", "learned_aggregation")
class LearnedAggregation(FeatureMap):
    """Indicators of the cells that a return model found among continuous states."""

    smooth = False

    def __init__(self, states: Codec, partition: Partition) -> None:
        super().__init__()
        self.states, self.partition, self.size = states, partition, partition.size

    def forward(self, states: Tensor) -> Tensor:
        cells = self.partition(states.reshape(-1, self.states.size)).view(states.shape[:-1])
        return nn.functional.one_hot(cells, self.size).to(states)


def load_returns(directory: str | Path) -> ReturnModel:
    """Open a model that `vaml returns` or `ReturnModel.save` wrote."""
    return storage.load(directory, "returns")


def check_levels(levels: ArrayLike, allow_zero: bool = False) -> None:
    shares = np.asarray(levels)
    numbers = shares.dtype.kind in "iuf"
    if not (numbers and ((shares <= 1) & (shares >= 0 if allow_zero else shares > 0)).all()):
        raise VamlError(f"Quantile and CVaR levels lie between 0 and 1, as 0.1 does; got {shares}.")

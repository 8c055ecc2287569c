"""From the returns of a policy and of the log to intervals and a verdict."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from scipy.special import stdtrit

from vaml.offline.clone import FUNCTION_OF_STATE
from vaml.offline.log import ENOUGH_EPISODES

_DRAWS = 1000
# Standard deviations of what all judges get wrong, over the change that they predict. Networks
# flatten beyond their data, so they understate a change more than they overstate it.
_OVERSTATED, _UNDERSTATED = 0.15, 0.5
_NEGLIGIBLE, _MOST_OUTSIDE = 0.005, 0.25


class Figures(NamedTuple):
    mean: float
    mean_interval: tuple[float, float]
    cvar: float
    cvar_interval: tuple[float, float]


@dataclass(frozen=True)
class Evidence:
    """Returns from the same N starts, `[judges, repeats, N]`, and reasons to doubt the policy's."""

    logged: np.ndarray
    policy: np.ndarray
    outside: float  # The discounted share of the policy's steps that the log has nothing like.
    unknown: float  # By how much those steps may move its return.
    varies: bool  # Whether the logged actions vary given the state.
    rest: float = 0.0  # The discount that was left where returns were cut for its fading.

    def figures(self, cvar: float, seed: int) -> dict[str, Figures]:
        """Those of "logged" and "policy" with 90% intervals, and of the "gain" with 95% ones."""
        by_level = [self._at(level, np.random.default_rng(seed)) for level in (1.0, cvar)]
        return {name: Figures(*by_level[0][name], *by_level[1][name]) for name in by_level[0]}

    def verdict(self, figures: dict[str, Figures]) -> tuple[str, str]:
        """Whether the mean return is "better", "worse" or "unclear", and why."""
        gain, starts = figures["gain"], self.logged.shape[-1]
        if starts < ENOUGH_EPISODES:
            return "unclear", (
                f"The log is too small to judge: it needs {ENOUGH_EPISODES} episodes, or as many "
                f"stretches of 2 / (1 - gamma) steps, and has {starts}."
            )
        least = _NEGLIGIBLE * np.abs(self.logged).mean()
        (low, high), (tail_low, tail_high) = gain.mean_interval, gain.cvar_interval
        if self.outside > _MOST_OUTSIDE:
            leaves = f"The policy leaves the data in {self.outside:.0%} of its steps."
            return "unclear", leaves if self.varies else f"{leaves} {FUNCTION_OF_STATE}"
        if not self.varies:
            return "unclear", FUNCTION_OF_STATE
        if low <= least and high >= -least:
            return "unclear", "The difference in mean return is within its uncertainty."
        tail = "is higher" if tail_low > 0 else "is lower" if tail_high < 0 else "may be either"
        verdict, mean = ("better", "higher") if low > least else ("worse", "lower")
        return verdict, f"The policy's mean return is {mean}, and its CVaR {tail}."

    def _at(self, level: float, rng: np.random.Generator) -> dict[str, Any]:
        """CVaRs at one level, with intervals for sampling error and for the model's.

        The first is a Bayesian bootstrap of the starts. It has one more episode, beyond the worst
        for the lower end and the best for the upper, since small samples miss tails. The second is
        the judges' spread, and a share of the predicted change for errors that they have in common.
        """
        weights = rng.exponential(size=(_DRAWS, 1 + self.logged.shape[-1]))
        logged, policy = (_resampled(x, weights, level) for x in (self.logged, self.policy))
        gain = _Resampled(policy.judged - logged.judged, policy.errors - logged.errors)
        change = max(gain.judged.mean(), self.policy.mean() - self.logged.mean(), key=abs)
        student, normal = stdtrit(len(gain.judged) - 1, rng.random(_DRAWS)), rng.normal(size=_DRAWS)
        shared = change * normal * np.where(normal > 0, _UNDERSTATED, _OVERSTATED)

        def interval(own: _Resampled, tail: float, modelled: bool) -> Any:
            errors = own.errors + student * own.judged.std(ddof=1) + modelled * shared
            unknown = modelled * self.unknown / level**0.5
            low, high = np.quantile(errors[0], tail), np.quantile(errors[1], 1 - tail)
            value = float(own.judged.mean())
            cut = 2 * self.rest * value
            low, high = low - unknown + min(cut, 0), high + unknown + max(cut, 0)
            return value, (float(value + low), float(value + high))

        return {
            "logged": interval(logged, 0.05, False),
            "policy": interval(policy, 0.05, True),
            "gain": interval(gain, 0.025, True),
        }


class _Resampled(NamedTuple):
    judged: np.ndarray  # Each judge's CVaR.
    errors: np.ndarray  # `[2, draws]`: with the worse extra episode, and with the better one.


def _resampled(returns: np.ndarray, weights: np.ndarray, level: float) -> _Resampled:
    judged, errors = [], []
    for own, shares in zip(returns, np.array_split(weights, len(returns)), strict=True):
        values = own.ravel()
        judged.append(weighted_cvar(values, np.ones(len(values)), level))
        low, high = values.min(), values.max()
        least = 0.05 * np.abs(values).mean()
        extras = low - max(np.quantile(values, 0.1) - low, least), high + least
        shares = np.hstack([len(own) * shares[:, :1], np.tile(shares[:, 1:], len(own))])
        drawn = [weighted_cvar(np.r_[extra, values], shares, level) for extra in extras]
        errors.append(np.array(drawn) - judged[-1])
    return _Resampled(np.array(judged), np.hstack(errors))


def weighted_cvar(values: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
    """The mean of the lowest share `level` of `values` `[N]`, for each of `weights` `[..., N]`."""
    order = values.argsort()
    reached = (weights[..., order].cumsum(-1) / weights.sum(-1, keepdims=True)).clip(max=level)
    return np.diff(reached, prepend=0) @ values[order] / level

"""Cross-validation grouped by episode, since returns within an episode are far from independent."""

from collections import Counter, defaultdict
from typing import Any

import numpy as np

from vaml.maxent.atoms import hats, membership
from vaml.maxent.estimate.estimators import AtomGrid, Choice, Estimator
from vaml.maxent.estimate.steps import Steps

_FOLDS = 5
_ROWS_TO_SCORE = 20_000
_ROUNDING = 1e-12


def choose(estimator: Estimator, choices: list[Choice]) -> tuple[Choice, Choice]:
    """The choice that predicts best, and the one whose cells to report.

    If the best has no cells of its own, the report takes the fewest cells that have nearly all
    the gain of any.
    """
    pooled = [choice for choice in choices if choice.cells]
    if not np.ptp(estimator.steps.episodes):  # Nothing can be held out, so trust the one episode.
        return choices[0] if choices[0].cells is None else choices[-1], pooled[-1]
    by_fold = cross_validate(estimator, choices)
    scores = {choice: folds.mean() for choice, folds in by_fold.items()}
    leader = by_fold[min(choices, key=scores.__getitem__)]

    def keeps_up(choice: Choice) -> bool:
        gaps = by_fold[choice] - leader
        return gaps.mean() <= estimator.caution * gaps.std(ddof=1) / len(gaps) ** 0.5 + _ROUNDING

    best = next(filter(keeps_up, choices))
    if best.cells:
        return best, best
    least = min(scores[choice] for choice in pooled)
    enough = least + 0.02 * (scores[pooled[0]] - least) + _ROUNDING
    return best, next(choice for choice in pooled if scores[choice] <= enough)


def cross_validate(estimator: Estimator, choices: list[Choice]) -> dict[Choice, np.ndarray]:
    """The CRPS of each choice on each fold of held-out episodes, less a constant."""
    steps, returns, grid, rng = estimator.steps, estimator.returns, estimator.grid, estimator.rng
    numbers, episodes = np.unique(steps.episodes, return_inverse=True)
    folds = rng.permutation(len(numbers))[episodes] % _FOLDS
    scores: dict[Choice, list[float]] = defaultdict(list)
    for fold in np.unique(folds):
        held = folds == fold
        states, outcomes, weights = _held_out(steps.select(held), returns[held], grid, rng)
        draft = type(estimator)(steps.select(~held), returns[~held], grid, rng, draft=True)
        totals: dict[Choice, Any] = defaultdict(float)
        members: Counter[Choice] = Counter()
        for choice, (partition, probs) in draft.members(choices):
            totals[choice] += probs[partition.apply_to(states)]
            members[choice] += 1
        for choice, total in totals.items():
            errors = np.square(total / members[choice] - outcomes).sum(1)
            scores[choice].append(weights @ errors / len(steps))
    return {choice: np.array(scores[choice]) for choice in choices}


def _held_out(
    steps: Steps, returns: np.ndarray, grid: AtomGrid, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """States to predict, their mean outcomes in the Cramér basis, and the rows each stands for."""
    if steps.states.ndim == 1:
        states, index, visits = np.unique(steps.states, return_inverse=True, return_counts=True)
        sums = membership(index, len(states)) @ hats(returns, grid.atoms)
        return states, sums @ grid.basis / visits[:, None], visits
    rows = rng.permutation(len(steps))[:_ROWS_TO_SCORE]
    outcomes = hats(returns[rows], grid.atoms) @ grid.basis
    return steps.states[rows], outcomes, np.full(len(rows), len(steps) / len(rows))

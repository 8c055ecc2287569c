"""A policy beside the logged controller, from the log alone."""

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from vaml.data import Episodes, Replay, Transitions
from vaml.errors import VamlError, check_positive
from vaml.maxent import ReturnDistribution
from vaml.maxent.atoms import choose_atoms, hats
from vaml.maxent.estimate.fitting import check_gamma
from vaml.maxent.model import check_levels
from vaml.models.encoders import Encoder
from vaml.models.exponential import fits_table
from vaml.offline.candidate import Candidate
from vaml.offline.changes import change_table
from vaml.offline.judges import Played
from vaml.offline.log import Log
from vaml.offline.panels import NetworkPanel, TablePanel
from vaml.offline.verdicts import Evidence, Figures
from vaml.spaces import Window

_MOST_STEPS, _MOST_STARTS, _KEPT_STEPS, _ATOMS = 200_000, 1000, 20_000, 256
_REST = 1e-3
Panel = NetworkPanel | TablePanel


@dataclasses.dataclass(frozen=True)
class Comparison:
    """Discounted returns over at most `horizon` steps, from `starts` of the log's episodes."""

    logged: Figures  # With 90% intervals.
    policy: Figures
    gain: Figures  # The policy's less the logged ones, with 95% intervals.
    verdict: str  # On the mean: "better", "worse" or "unclear".
    reason: str
    outside: float  # The discounted share of the policy's steps that the log has nothing like.
    gamma: float
    cvar_level: float
    horizon: int
    starts: int
    distributions: ReturnDistribution  # The logged one and the policy's.
    changes: pd.DataFrame  # Where the policy's actions differ from the logged ones.
    simulated: Episodes  # Some of the policy's episodes.

    def summary(self) -> dict[str, Any]:
        """All but the distributions and tables, as JSON values."""
        return {
            name: value._asdict() if isinstance(value, Figures) else value
            for name, value in vars(self).items()
            if isinstance(value, Figures | str | int | float)
        }

    def __str__(self) -> str:
        def cell(value: float, interval: tuple[float, float]) -> str:
            return f"{value:.4g} ({interval[0]:.4g} to {interval[1]:.4g})"

        rows = {"logged": self.logged, "policy": self.policy, "gain": self.gain}
        cells = {name: [cell(*row[:2]), cell(*row[2:])] for name, row in rows.items()}
        table = pd.DataFrame(cells, ["mean", f"CVaR at {100 * self.cvar_level:g}%"]).T
        return (
            f"Return over {self.horizon:,} steps at gamma={self.gamma:g}, from {self.starts:,} "
            f"logged starts. Intervals are 90%, and 95% for the gain.\n{table.to_string()}\n"
            f"Verdict: {self.verdict}. {self.reason}"
        )


@torch.no_grad()
def compare(
    episodes: Episodes,
    policy: Any,
    gamma: float = 0.99,
    cvar: float = 0.1,
    time_limit: int | None = None,
    updates: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Judge an `Agent`, or a function from one observation to an action, on logged episodes.

    The judges are new models, which get `updates` updates: by default 1,500, and more for a long
    log. Returns stop at `time_limit`, which is otherwise the log's own.
    """
    check_gamma(gamma)
    check_levels(cvar)
    limits = {"time_limit": time_limit, "updates": updates}
    check_positive(**{name: value for name, value in limits.items() if value is not None})
    if not episodes.has_rewards:
        raise VamlError("A policy is judged by rewards, and this log has none. Name their column.")
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        candidate = Candidate(policy, episodes)
        log = _log_of(episodes, candidate)
        panel = _panel_for(log, candidate, updates)
        horizon = log.horizon(gamma, time_limit or episodes.time_limit, _REST)
        starts = log.starts(gamma, int(np.clip(_MOST_STEPS // horizon, 100, _MOST_STARTS)))
        evidence, steps = _evidence(log, panel, candidate, starts, gamma, horizon)
        most = min(_KEPT_STEPS, candidate.encoder.window.most_rows)
        changes = change_table(candidate, log.sample.take(_some(log.sample.rows, most)), episodes)
    figures = evidence.figures(cvar, seed)
    verdict, reason = evidence.verdict(figures)
    return Comparison(
        logged=figures["logged"],
        policy=figures["policy"],
        gain=figures["gain"],
        verdict=verdict,
        reason=reason,
        outside=evidence.outside,
        gamma=float(gamma),
        cvar_level=float(cvar),
        horizon=horizon,
        starts=len(starts),
        distributions=_distributions(evidence.logged, evidence.policy),
        changes=changes,
        simulated=_as_episodes(steps.take(slice(most // 2)), candidate, episodes),
    )


def _log_of(episodes: Episodes, candidate: Candidate) -> Log:
    encoder: Encoder = candidate.encoder
    replay = Replay(encoder.observations, candidate.actions, encoder.window.length)
    replay.add_episodes(episodes, int(episodes.usable.sum()))
    pieces = replay.in_pieces(replay.spaced(Window(encoder.states).most_rows))
    sample = encoder.in_turn(pieces)
    return Log(replay, encoder, candidate.actions, sample)


def _panel_for(log: Log, candidate: Candidate, updates: int | None) -> Panel:
    codecs = candidate.encoder.states, candidate.actions
    if fits_table(*codecs):
        return TablePanel(log, *codecs)
    by_size = round(1500 * np.clip(log.rows / 25_000, 1, 36) ** 0.5)
    return NetworkPanel(log, *codecs, updates or by_size)


def _evidence(
    log: Log, panel: Panel, candidate: Candidate, starts: Tensor, gamma: float, horizon: int
) -> tuple[Evidence, Transitions]:
    """What the judges find, and the policy's simulated steps.

    The more of those lie outside the data, the more of the rewards' range is at stake in each.
    """
    logged = _logged_returns(log, panel, starts, gamma, horizon)
    states = log.take(starts).states.repeat(-(-panel.least_episodes // len(starts)), 1)
    returns, steps, ages = _follow(panel.play(candidate, states, starts, horizon), gamma)
    rows, discounts = _some(steps.rows, _KEPT_STEPS), gamma ** ages.double()
    is_outside = panel.outside(steps.states[rows], steps.actions[rows])
    outside = float(discounts[rows][is_outside].sum() / discounts[rows].sum())
    outside = min(outside + candidate.never_logged, 1.0)
    at_stake = log.reward_unit * outside + np.ptp(log.sample.rewards.numpy()) * outside**4
    unknown = float(outside * at_stake * discounts.sum() / len(states))
    rest = gamma**horizon if gamma**horizon <= _REST else 0.0
    real, own = (x.unflatten(1, (-1, len(starts))).double().numpy() for x in (logged, returns))
    return Evidence(real, own, outside, unknown, panel.varies, rest), steps


def _logged_returns(log: Log, panel: Panel, starts: Tensor, gamma: float, horizon: int) -> Tensor:
    """The real returns `[judges, N]`. The judges finish any episode that was cut short."""
    returns, left = log.returns(starts, gamma, horizon).repeat(panel.members, 1), log.left[starts]
    cut = (left < horizon) & ~log.terminated[starts + left - 1]
    if cut.any():
        last, ages = (starts + left - 1)[cut], left[cut]
        states, longest = log.take(last).next_states, horizon - int(ages.min())
        for steps, alive in panel.play(panel.usual, states, -torch.ones_like(last), longest):
            returns[:, cut] += gamma**ages * steps.rewards.where(alive & (ages < horizon), 0.0)
            ages = ages + 1
    return returns


def _follow(played: Iterator[Played], gamma: float) -> tuple[Tensor, Transitions, Tensor]:
    """The returns `[judges, N]`, and one judge's version of each episode with its steps' ages."""
    returns, kept, living = torch.tensor(0.0), [], []
    for age, (steps, alive) in enumerate(played):
        returns = returns + gamma**age * steps.rewards.where(alive, 0.0)
        episodes = torch.arange(alive.shape[1])
        kept.append([column[episodes % len(alive), episodes] for column in steps])
        living.append(alive[episodes % len(alive), episodes])
    alive = torch.stack(living, 1)
    steps = Transitions(*(torch.stack(column, 1)[alive] for column in zip(*kept, strict=True)))
    ages = alive.nonzero()[:, 1]
    return returns, steps._replace(truncated=(ages.roll(-1) == 0) & ~steps.terminated), ages


def _some(rows: int, most: int) -> Tensor:
    return torch.randperm(rows)[:most]


def _distributions(*samples: np.ndarray) -> ReturnDistribution:
    """The Max-Ent densities that match each sample's histogram statistics, on shared atoms."""
    atoms = choose_atoms(np.concatenate([sample.ravel() for sample in samples]), _ATOMS)
    probs = np.stack([hats(sample.ravel(), atoms).mean(0) for sample in samples])
    return ReturnDistribution(torch.from_numpy(atoms), torch.from_numpy(probs))


def _as_episodes(steps: Transitions, candidate: Candidate, log: Episodes) -> Episodes:
    decode, observations = candidate.encoder.decode, candidate.encoder.observations
    steps = steps._replace(states=decode(steps.states), next_states=decode(steps.next_states))
    episodes = Episodes.from_transitions(steps, observations, candidate.actions)
    labels = getattr(observations.space, "values", None) if log.labels else None
    return dataclasses.replace(episodes, labels=labels, state_names=log.state_names)

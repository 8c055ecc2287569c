"""A clone of the logged controller, and what it shows about the logged actions."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.distributions import with_gumbel_noise
from vaml.networks import Network
from vaml.offline.log import Log, bootstrap_weights
from vaml.scales import spread
from vaml.spaces import Codec

_MEMBERS, _WIDTH, _MOST_LISTED, _ROWS = 2, 64, 256, 4096
_LEAST_UPDATES, _PASSES = 250, 50
_LEAST_DITHER, _LEAST_SURPRISE, _BEYOND_ERROR = 0.01, 0.01, 2.0
FUNCTION_OF_STATE = (
    "The logged actions are a function of the state, so the log cannot show what other actions "
    "would do. Log some dither."
)


class Clone(nn.Module):
    """The logged action given the state: its centre for a Box, or else a probability for each.

    Discrete actions are the first `listed` rows of a `menu`, which holds only logged ones. Two
    members learn from bootstraps of their own, so that they differ by their fitting error.
    """

    weights: Tensor
    centre: Tensor
    unit: Tensor
    menu: Tensor
    listed: Tensor
    updates: Tensor
    dither: Tensor  # The root mean square of what the state leaves unexplained, in action units.
    varies: Tensor  # Whether that is more than fitting error.

    def __init__(self, states: Codec, actions: Codec) -> None:
        super().__init__()
        self.actions = actions
        most = max([_MOST_LISTED, *actions.categories])
        self.size = min(actions.count, most) if actions.finite else actions.size
        self.network = Network([states], self.size, _WIDTH, 3, _MEMBERS)
        self.register_buffer("weights", bootstrap_weights(_MEMBERS))
        for name in ("centre", "unit", "dither"):
            self.register_buffer(name, torch.zeros(actions.size))
        self.register_buffer("menu", torch.zeros(self.size * actions.finite, actions.size))
        for name in ("listed", "updates"):
            self.register_buffer(name, torch.tensor(0))
        self.register_buffer("varies", torch.tensor(False))

    def calibrate(self, data: Transitions) -> None:
        self.network.calibrate(data.states)
        if self.actions.finite:
            distinct, counts = data.actions.unique(dim=0, return_counts=True)
            distinct = distinct[counts.argsort(descending=True, stable=True)]
            new = distinct[self.place(distinct) < 0][: self.size - self.listed]
            self.menu[self.listed : self.listed + len(new)] = new
            self.listed += len(new)
        elif not self.unit.any():
            self.centre.copy_(data.actions.mean(0))
            self.unit.copy_(spread(data.actions, fallback=0.0))

    def forward(self, states: Tensor) -> Tensor:
        """Actions `[..., A]` for a Box, or else log-probabilities over the menu `[..., K]`."""
        outputs = self.network(states.flatten(0, -2)).mean(0)
        return self._read(outputs).unflatten(0, states.shape[:-1])

    def sample(self, states: Tensor) -> Tensor:
        """Actions `[..., A]` as the controller might have taken them."""
        usual = self(states)
        if self.actions.finite:
            return self.menu[with_gumbel_noise(usual).argmax(-1)]
        return usual + self.dither * torch.randn_like(usual)

    def place(self, actions: Tensor) -> Tensor:
        """Where discrete actions `[..., A]` stand on the menu, or -1."""
        same = (actions[..., None, :] == self.menu).all(-1) & self.is_listed
        return same.byte().argmax(-1).where(same.any(-1), -1)

    def loss(self, log: Log, rows: Tensor, batch: Transitions, more: bool = False) -> Tensor:
        """Zero once it would only memorise the dither of a small log, unless `more` is to come."""
        self.updates += 1
        enough = max(_LEAST_UPDATES, _PASSES * log.rows // batch.rows)
        if self.updates == enough:
            self.measure(log)
        if self.updates >= enough and self.varies and not more:
            return batch.rewards.new_zeros(())
        outputs = self.network(batch.states)
        if self.actions.finite:
            places = self.place(batch.actions).expand(_MEMBERS, -1)
            log_probs = self._read(outputs).mT
            errors = functional.nll_loss(log_probs, places, ignore_index=-1, reduction="none")
        else:
            errors = (outputs - self._standard(batch.actions)).square().add(1e-4).sqrt().mean(-1)
        return (errors * log.bootstrap(self.weights, rows)).mean()

    @torch.no_grad()
    def measure(self, log: Log) -> None:
        """Find how much the logged actions vary given the state."""
        data = log.sample.take(slice(None, None, 1 + log.sample.rows // _ROWS))
        outputs = self.network(data.states)
        if self.actions.finite:
            probs, places = self._read(outputs).exp(), self.place(data.actions)
            surprise = 1 - probs.mean(0).gather(-1, places.clamp(min=0)[:, None])
            residual, error = surprise.mean(), (probs[0] - probs[1]).abs().sum(-1).mean() / 2
            least = _LEAST_SURPRISE
        else:
            residuals = self._standard(data.actions) - outputs.mean(0)
            self.dither.copy_(residuals.square().mean(0).sqrt() * self.unit)
            residual = residuals.abs().quantile(0.75, 0)
            error, least = (outputs[0] - outputs[1]).abs().quantile(0.75, 0), _LEAST_DITHER
        self.varies.copy_((residual > (_BEYOND_ERROR * error).clamp(min=least)).any())

    @property
    def is_listed(self) -> Tensor:
        return torch.arange(self.size, device=self.listed.device) < self.listed

    def _read(self, outputs: Tensor) -> Tensor:
        if self.actions.finite:
            return outputs.where(self.is_listed, -1e9).log_softmax(-1)
        return torch.addcmul(self.centre, outputs, self.unit)

    def _standard(self, actions: Tensor) -> Tensor:
        return (actions - self.centre) / self.unit.where(self.unit > 0, torch.inf)

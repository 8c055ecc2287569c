"""Parts of a world that only some tasks call for, each fitted on its own between rounds."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.distributions import between_atoms
from vaml.models.heads import Outcome
from vaml.networks import Network, aim_smoothing
from vaml.optimiser import adam
from vaml.spaces import Codec

_WIDTH, _BATCH, _LEARNING_RATE = 64, 256, 5e-3
_ATOMS = 48
_NEGLIGIBLE = 0.1  # Residuals below this share of the rewards' spread count as no randomness.


class _Auxiliary(nn.Module):
    """Holds a network from the first time that data, or a stored state, calls for one."""

    def __init__(self, codecs: list[Codec], outputs: int) -> None:
        super().__init__()
        self.codecs, self.outputs = codecs, outputs
        self.network: Network | None = None
        self.register_load_state_dict_pre_hook(_Auxiliary._match)

    def _create(self, device: torch.device) -> Network:
        with torch.random.fork_rng(devices=[]):
            network = Network(self.codecs, self.outputs, _WIDTH)
        return network.to(device).requires_grad_(False)

    def _match(self, state: Mapping[str, Tensor], prefix: str, *_: Any) -> None:
        stored = state.get(f"{prefix}network.first")
        self.network = None if stored is None else self.network or self._create(stored.device)

    def _fit(
        self, inputs: list[Tensor], loss: Callable[[Tensor, Tensor], Tensor], updates: int
    ) -> None:
        """Descend `loss(outputs, rows)` at a falling rate, from the weights so far."""
        if self.network is None:
            self.network, updates = self._create(inputs[0].device), 2 * updates
        self.network.calibrate(*inputs)
        optimizer = adam(self.network.requires_grad_(), _LEARNING_RATE)
        aim_smoothing(self.network, len(inputs[0]), _BATCH)
        with torch.enable_grad():
            for update, rows in enumerate(torch.randint(len(inputs[0]), [updates, _BATCH])):
                optimizer.param_groups[0]["lr"] = _LEARNING_RATE * (1 - update / updates)
                loss(self.network(*(part[rows] for part in inputs)), rows).backward()
                optimizer.step()
                optimizer.zero_grad()
        self.network.requires_grad_(False).smoothing = []


class ActionMasks(_Auxiliary):
    """Which discrete actions a state allows. A mask has an entry for each value of each part."""

    def __init__(self, states: Codec, actions: Codec) -> None:
        super().__init__([states], sum(actions.categories))
        self.counts = actions.categories

    def forward(self, states: Tensor) -> Tensor | None:
        """`[..., D]` → `[..., M]`, or None on a task without masks. Some action is allowed."""
        if self.network is None:
            return None
        parts = self.network(states.detach()).split(self.counts, -1)
        return torch.cat([x >= x.amax(-1, keepdim=True).clamp(max=0) for x in parts], -1)

    def fit(self, states: Tensor, masks: Tensor, updates: int) -> None:
        """Learn the masks `[N, M]` of these states. Those it gets wrong fill half a batch."""
        predicted = self(states)
        wrong = (~masks if predicted is None else masks != predicted).any(-1).nonzero()[:, 0]
        if len(wrong):
            every = torch.arange(len(states), device=states.device)
            chosen = torch.cat([every, wrong[every % len(wrong)]])

            def loss(logits: Tensor, rows: Tensor) -> Tensor:
                targets = masks[chosen[rows]].to(logits)
                return functional.binary_cross_entropy_with_logits(logits, targets)

            self._fit([states[chosen]], loss, updates)


class RewardDensity(_Auxiliary):
    """p(r | x, a, x') on atoms: the Max-Ent density under histogram statistics.

    Each reward is shared between its two neighbouring atoms, so the density has the data's mean.
    The atoms are the rewards themselves if those take few values, and else offsets from the heads'
    mean. The network reads x' as its `surprise`: continuous coordinates less the model's mean. A
    step that terminates has outputs of its own, which do not depend on x'.
    """

    def __init__(self, states: Codec, actions: Codec) -> None:
        super().__init__([states, actions, states], 2 * _ATOMS)

    def _create(self, device: torch.device) -> Network:
        network = super()._create(device)
        network.register_buffer("atoms", torch.zeros(_ATOMS, device=device))
        network.register_buffer("centred", torch.tensor(False, device=device))
        return network

    def forward(
        self, states: Tensor, actions: Tensor, surprise: Tensor, ended: Tensor, outcome: Outcome
    ) -> tuple[Tensor, Tensor]:
        """Possible rewards and their log-probabilities, each `[..., K]`."""
        mean = outcome.final_reward.where(ended, outcome.reward)[..., None]
        if self.network is None:
            return mean, torch.zeros_like(mean)
        network: Any = self.network
        logits = _own_half(network(states, actions, surprise * ~ended[..., None]), ended)
        return network.atoms + network.centred * mean, logits.log_softmax(-1)

    def fit(self, data: Transitions, surprise: Tensor, outcome: Outcome, updates: int) -> None:
        ended = data.terminated
        residuals = data.rewards - outcome.final_reward.where(ended, outcome.reward)
        if residuals.square().mean().sqrt() <= _NEGLIGIBLE * data.rewards.std(correction=0):
            self.network = None
            return
        distinct, places = data.rewards.unique(), torch.arange(_ATOMS, device=ended.device)
        centred = len(distinct) > _ATOMS
        if centred:  # Quantiles that crowd towards both tails.
            levels = torch.special.ndtr(torch.linspace(-3.5, 3.5, _ATOMS).to(residuals))
            levels[0], levels[-1] = 0, 1
            atoms = residuals.sort().values[(levels * (data.rows - 1)).round().long()]
        else:
            atoms = distinct[places * len(distinct) // _ATOMS]
        below, upper = between_atoms(residuals if centred else data.rewards, atoms)

        def loss(outputs: Tensor, rows: Tensor) -> Tensor:
            log_probs = _own_half(outputs, ended[rows]).log_softmax(-1)
            lower, higher = log_probs.gather(-1, below[rows, None] + places[:2]).unbind(-1)
            return -torch.lerp(lower, higher, upper[rows]).mean()

        self._fit([data.states, data.actions, surprise * ~ended[:, None]], loss, updates)
        network: Any = self.network
        network.atoms.copy_(atoms)
        network.centred.fill_(centred)


def _own_half(outputs: Tensor, ended: Tensor) -> Tensor:
    going_on, final = outputs.chunk(2, -1)
    return final.where(ended[..., None], going_on)

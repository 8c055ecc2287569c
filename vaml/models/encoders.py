"""From observations to the states that a model predicts, and back."""

from collections.abc import Iterable
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.errors import check_positive
from vaml.networks import Averaged, Network
from vaml.registry import register
from vaml.scales import spread
from vaml.spaces import Codec, Latent, Window
from vaml.spaces.pictures import has_picture

_WIDE = 128


@register("encoder", "none")
class Encoder(nn.Module):
    """The identity: the model's states are the observations. Other encoders extend it.

    With a `history` of more than one, every encoder reads rows of its `window` in their place,
    `[..., W]`, and still decodes one observation.
    """

    prediction = 1.0
    """The share of the transition model's gradient that reaches the encoder."""

    learns_from_value = True
    """Whether a planner may pass its value's gradient to the encoder."""

    reconstructs = False
    """Whether pictures' reconstruction trains the encoder. A likelihood loss turns that on."""

    def __init__(self, observations: Codec, actions: Codec | None = None, history: int = 1) -> None:
        super().__init__()
        self.observations, self.window = observations, Window(observations, actions, history)
        self.states = self.window.codec

    @property
    def latent(self) -> bool:
        return self.states is not self.window.codec

    def calibrate(self, observations: Tensor) -> None:
        """Adapt to the scale of the data, `[N, W]`."""

    def forward(self, observations: Tensor) -> Tensor:
        """States `[..., D]` for observations `[..., W]`."""
        return observations

    def decode(self, states: Tensor) -> Tensor:
        """The likeliest observations `[..., O]` behind states `[..., D]`."""
        return self.window.newest(states)

    def transitions(self, steps: Transitions) -> Transitions:
        """Observed steps as steps between states."""
        return steps._replace(states=self(steps.states), next_states=self(steps.next_states))

    def in_turn(self, pieces: Iterable[Transitions]) -> Transitions:
        """Likewise for steps in pieces.

        Each is joined at once. Many small results between large temporaries fragment the heap,
        by gigabytes for pictures.
        """
        return reduce(
            lambda *pair: Transitions(*map(torch.cat, zip(*pair, strict=True))),
            map(self.transitions, pieces),
        )

    def for_learning(self, steps: Transitions) -> tuple[Transitions, Tensor | None]:
        """Likewise, with gradients to the encoder from the first states, and the decoder's loss."""
        return steps, None


class LatentEncoder(Encoder):
    """z = LayerNorm(network(x)), `size` wide: the features φ of the paper's equation 9, learned.

    The model then predicts E φ(x') directly. Reward, termination, value and the model's own error
    train φ(x), against φ(x') from a running average, which is also what the agent acts on. A
    decoder learns alongside and sends no gradient back, so it shows what φ keeps.
    """

    centre: Tensor
    unit: Tensor

    def __init__(self, observations: Codec, size: int, actions: Codec | None, history: int) -> None:
        super().__init__(observations, actions, history)
        check_positive(size=size)
        self.states = Codec(Latent(size))

    def equip(self, network: Network, averaging: float, vectors: Codec, width: int) -> None:
        """Take this network, and make a decoder for `vectors`: the parts that are not pictures."""
        check_positive(averaging=averaging)
        nn.init.uniform_(network.last, -(width**-0.5), width**-0.5)
        self.network = Averaged(network, averaging)
        self.sizes = [vectors.continuous, *vectors.categories]
        self.decoder = Network([self.states], sum(self.sizes), width, 1)
        self.register_buffer("centre", torch.zeros(vectors.continuous))
        self.register_buffer("unit", torch.ones(vectors.continuous))

    @property
    def untrained(self) -> bool:
        return self.decoder.untrained

    def calibrate(self, observations: Tensor) -> None:
        values = self._vectors(observations)[:, : len(self.centre)]
        centre, unit = values.mean(0), spread(values)
        for network in (self.network.online, self.network.average):
            network.calibrate(observations, keep=not self.untrained)
        if not self.untrained:
            self.decoder.rescale_outputs(self.unit / unit, (self.centre - centre) / unit)
        self.centre.copy_(centre)
        self.unit.copy_(unit)

    def forward(self, observations: Tensor) -> Tensor:
        return normalised(self.network.average(observations))

    def decode(self, states: Tensor) -> Tensor:
        values, *logits = self.decoder(states).split(self.sizes, -1)
        parts = [part.argmax(-1, keepdim=True) for part in logits]
        return torch.cat([torch.addcmul(self.centre, values, self.unit), *parts], -1)

    def for_learning(self, steps: Transitions) -> tuple[Transitions, Tensor | None]:
        states, next_states = normalised(self.network.online(steps.states)), self(steps.next_states)
        loss = self._decoding_loss(next_states, steps.next_states) / self.observations.size
        return steps._replace(states=states, next_states=next_states), loss

    def _decoding_loss(self, states: Tensor, rows: Tensor) -> Tensor:
        values, *logits = self.decoder(states).split(self.sizes, -1)
        real, labels = self._vectors(rows).tensor_split([len(self.centre)], -1)
        loss = (values - (real - self.centre) / self.unit).square().sum(-1).mean()
        for part, label in zip(logits, labels.long().unbind(-1), strict=True):
            loss = loss + functional.cross_entropy(part, label)
        return loss

    def _vectors(self, rows: Tensor) -> Tensor:
        return self.window.newest(rows)


@register("encoder", "mlp")
class MLPEncoder(LatentEncoder):
    """A latent state from a network with one hidden layer."""

    def __init__(
        self,
        observations: Codec,
        size: int = 64,
        width: int = 128,
        sparsity: float = 4.0,
        averaging: float = 0.05,
        actions: Codec | None = None,
        history: int = 1,
    ) -> None:
        super().__init__(observations, size, actions, history)
        network = Network([self.window.codec], size, width, 1, sparsity=sparsity, layer_norm=True)
        self.equip(network, averaging, observations, width)


def suitable_encoder(observations: Codec, data: Transitions | None = None) -> str:
    """conv for pictures, mlp if more coordinates vary than a model should predict, or none."""
    if has_picture(observations.space):
        return "conv"
    varying = observations.continuous
    if data is not None:
        varying = int((spread(data.states[:, :varying], fallback=0.0) > 0).sum())
    return "mlp" if varying > _WIDE else "none"


def normalised(outputs: Tensor) -> Tensor:
    return functional.layer_norm(outputs, outputs.shape[-1:])

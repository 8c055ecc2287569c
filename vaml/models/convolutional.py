"""The encoder of pictures."""

import math
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn
from torch.nn import functional

from vaml.data import Transitions
from vaml.errors import VamlError, check_limit, check_positive
from vaml.models.encoders import LatentEncoder, normalised
from vaml.models.trunks import PATCH, Picture, Trunk, WhitenedTrunk, coarsest
from vaml.networks import Network
from vaml.registry import register
from vaml.spaces import Codec, Window
from vaml.spaces.pictures import is_picture

_MOST_CHANNELS = 1024
_WATCHED, _WATCHED_ROWS = 0.1, 32  # A decoder that only watches joins so many updates and rows.


@register("encoder", "conv")
class ConvEncoder(LatentEncoder):
    """A latent state from convolutions of each picture, joined with the observation's other parts.

    A predictable background would take over a state that only predicts itself. Three things resist
    that. Only a share `prediction` of the model's gradient reaches the encoder. `sparsity` weighs
    mean(h) / rms(h) of a large picture's first layer h, so a feature costs the area it covers. And
    with `whiten`, that layer reads whitened patches of a photograph, frame by frame.

    Training moves each picture by up to `shift` pixels: by default a twentieth of its side. Unless
    it is whitened, a picture below 48 × 48 stays where it is.
    """

    learns_from_value = False

    def __init__(
        self,
        observations: Codec,
        size: int = 64,
        width: int = 128,
        channels: int = 32,
        shift: int | None = None,
        prediction: float = 0.02,
        sparsity: float = 4.0,
        averaging: float = 0.05,
        actions: Codec | None = None,
        history: int = 1,
        whiten: bool = True,
    ) -> None:
        super().__init__(observations, size, actions, history)
        check_positive(channels=channels)
        check_limit("encoder.channels", channels, _MOST_CHANNELS, "Lower it.")
        if min(shift or 0, sparsity) < 0 or not 0 <= prediction <= 1:
            raise VamlError(
                f"shift and sparsity must be 0 or more, and prediction in [0, 1], not {shift}, "
                f"{sparsity} and {prediction}."
            )
        self.pictures = [
            Picture(name, space.shape, columns, self.window)
            for name, space, columns in observations.parts()
            if is_picture(space)
        ]
        if not self.pictures:
            raise VamlError(
                f"{observations.space} has no picture of 5 × 5 or more. Use encoder=mlp, or "
                "observe rendered pixels with env.pixels=64."
            )
        self.prediction, self.sparsity = prediction, sparsity
        trunks = [_trunk(picture, channels, shift, whiten) for picture in self.pictures]
        reader = _Reader(self.window, trunks, size, width)
        self._others = _Others(observations, [picture.columns for picture in self.pictures])
        self.equip(reader, averaging, self._others.codec, width)
        self.painters: Any = nn.ModuleList(
            _Painter(picture, self.states, width, channels) for picture in self.pictures
        )

    @property
    def untrained(self) -> bool:
        return self.painters[0].network.untrained

    def calibrate(self, observations: Tensor) -> None:
        for picture, painter in zip(self.pictures, self.painters, strict=True):
            painter.calibrate(self._newest(picture, observations))
        super().calibrate(observations)

    def decode(self, states: Tensor) -> Tensor:
        flat = states.reshape(-1, self.states.size)
        rows = flat.new_empty(len(flat), self.observations.size)
        rows[:, self._others.columns] = super().decode(flat)
        for picture, painter in zip(self.pictures, self.painters, strict=True):
            pixels = picture.pack(painter(flat))
            rows[:, picture.columns] = pixels.round().clamp(0, 1) if picture.is_flags else pixels
        return rows.view(*states.shape[:-1], -1)

    def for_learning(self, steps: Transitions) -> tuple[Transitions, Tensor]:
        reader: Any = self.network.online
        outputs, density = reader.read(steps.states, learning=True)
        encoded = steps._replace(states=normalised(outputs), next_states=self(steps.next_states))
        loss = self.sparsity * density
        if self.reconstructs:
            loss = loss + self._decoding_loss(encoded.states, steps.states)
        elif torch.rand(()) < _WATCHED or self.untrained:
            states, rows = (part.next_states[-_WATCHED_ROWS:] for part in (encoded, steps))
            loss = loss + self._decoding_loss(states, rows) / self.observations.size
        return encoded, loss

    def _decoding_loss(self, states: Tensor, rows: Tensor) -> Tensor:
        loss = super()._decoding_loss(states, rows) if self._others.codec.size else 0
        for picture, painter in zip(self.pictures, self.painters, strict=True):
            loss = loss + painter.loss(states, self._newest(picture, rows))
        return loss  # type: ignore[return-value]

    def _vectors(self, rows: Tensor) -> Tensor:
        return self.window.newest(rows)[:, self._others.columns]

    def _newest(self, picture: Picture, rows: Tensor) -> Tensor:
        return picture.unpack(self.window.newest(rows)[:, picture.columns])


class _Others:
    """The columns of a codec's rows that lie outside some slices, and their own codec."""

    def __init__(self, codec: Codec, taken: list[slice]) -> None:
        free = np.ones(codec.size, bool)
        for columns in taken:  # A stride of two picks from pairs of one-hot columns.
            free[columns.start - (columns.step == 2) : columns.stop] = False
        self.columns = torch.from_numpy(np.flatnonzero(free))
        counts = np.array(codec.categories, int)[free[codec.continuous :]]
        self.codec = _codec(int(free[: codec.continuous].sum()), counts)


class _Reader(Network):
    """Windows `[..., W]` → `[..., size]`: a network over all trunks' features and the rest."""

    def __init__(self, window: Window, trunks: list[Any], size: int, width: int) -> None:
        others = _Others(window.codec, [frame for t in trunks for frame in t.picture.frames])
        features = _codec(sum(math.prod(trunk.shape) for trunk in trunks))
        super().__init__([features, others.codec], size, width, 1, layer_norm=True)
        self.trunks: Any = nn.ModuleList(trunks)
        self._others = others
        # At the full learning rate, states jitter by as much as one step changes them.
        self.pace = 0.5 if any(isinstance(trunk, WhitenedTrunk) for trunk in trunks) else 0.2

    def calibrate(self, *inputs: Tensor, keep: bool = True) -> None:
        (rows,) = inputs
        for trunk in self.trunks:
            trunk.calibrate(rows, keep)
        features = rows.new_zeros(len(rows), self.codecs[0].size)  # They are normalised already.
        super().calibrate(features, rows[:, self._others.columns], keep=keep)

    def forward(self, *inputs: Tensor, member: int | None = None) -> Tensor:
        outputs, _ = self.read(inputs[0].reshape(-1, inputs[0].shape[-1]))
        return outputs.view(*inputs[0].shape[:-1], outputs.shape[-1])

    def read(self, rows: Tensor, learning: bool = False) -> tuple[Tensor, Tensor]:
        """Outputs, and the sum of the trunks' densities."""
        features, densities = zip(*(trunk(rows, learning) for trunk in self.trunks), strict=True)
        outputs = super().forward(torch.cat(features, -1), rows[:, self._others.columns])
        return outputs, sum(densities, rows.new_zeros(()))


class _Painter(nn.Module):
    """The mirror image of a trunk: states `[N, D]` → one frame `[N, height, width, channels]`."""

    centre: Tensor
    unit: Tensor

    def __init__(self, picture: Picture, states: Codec, width: int, channels: int) -> None:
        super().__init__()
        self.shape, halvings = coarsest(picture, channels)
        self.network, channels = Network([states], math.prod(self.shape), width, 1), self.shape[-1]
        doublings = [nn.ConvTranspose2d(channels, channels, 4, 2, 1) for _ in range(halvings)]
        side, stride = (PATCH, PATCH) if picture.is_large else (3, 1)
        last = nn.ConvTranspose2d(channels, picture.channels, side, stride)
        self.layers = nn.ModuleList([*doublings, last])
        self.register_buffer("centre", torch.zeros(picture.height, picture.width, picture.channels))
        self.register_buffer("unit", torch.ones(()))

    def calibrate(self, images: Tensor) -> None:
        if self.network.untrained:
            self.centre.copy_(images.mean(0))
            self.unit.fill_((images - self.centre).square().mean().sqrt() or 1.0)

    def forward(self, states: Tensor) -> Tensor:
        maps = self.network(states).view(-1, *self.shape).permute(0, 3, 1, 2)
        for layer in self.layers:
            maps = layer(functional.silu(maps))
        height, width, _ = self.centre.shape
        return torch.addcmul(self.centre, maps.permute(0, 2, 3, 1)[:, :height, :width], self.unit)

    def loss(self, states: Tensor, images: Tensor) -> Tensor:
        """The squared error in units of the pictures' spread, summed over pixels."""
        total = functional.mse_loss(self(states), images, reduction="sum")
        return total / (len(states) * self.unit.square())


def _trunk(picture: Picture, channels: int, shift: int | None, whiten: bool) -> nn.Module:
    side, whitens = min(picture.height, picture.width), whiten and picture.is_photograph
    usual = side // 20 if whitens or side >= 48 else 0
    return (WhitenedTrunk if whitens else Trunk)(
        picture, channels, usual if shift is None else shift
    )


def _codec(numbers: int, counts: np.ndarray | tuple[()] = ()) -> Codec:
    labels = [spaces.MultiDiscrete(np.array(counts))] if len(counts) else []
    return Codec(spaces.Tuple([spaces.Box(-np.inf, np.inf, (numbers,)), *labels]))

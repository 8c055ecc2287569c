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
from vaml.networks import Network
from vaml.registry import register
from vaml.spaces import Codec, Window
from vaml.spaces.pictures import is_picture, picture_axes

_PATCH = 4  # The side of the squares that a photograph is first cut into.
_LEAST_PHOTOGRAPH = 24  # Below this side, a picture is a grid in which every cell counts.
_MOST_CHANNELS = 1024
_WATCHED, _WATCHED_ROWS = 0.1, 32  # A decoder that only watches joins so many updates and rows.


class Picture:
    """One picture among the parts of an observation, and where a window's rows hold it."""

    def __init__(self, name: str, shape: tuple[int, ...], columns: slice, window: Window) -> None:
        self.name, self.shape, self.columns = name, shape, columns
        self.frames, self._axes = window.columns(columns), picture_axes(shape)
        self.height, self.width = (shape[axis] for axis in self._axes[:2])
        self.channels = math.prod(shape) // (self.height * self.width)

    def unpack(self, flat: Tensor) -> Tensor:
        """`[N, size]` as `[N, height, width, channels]`."""
        arrays = flat.unflatten(1, self.shape).permute(0, *(1 + axis for axis in self._axes))
        return arrays.reshape(-1, self.height, self.width, self.channels)

    def pack(self, images: Tensor) -> Tensor:
        """The inverse of `unpack`."""
        arrays = images.reshape(-1, *(self.shape[axis] for axis in self._axes))
        return arrays.permute(0, *(1 + np.argsort(self._axes)).tolist()).flatten(1)

    def stacked(self, rows: Tensor) -> Tensor:
        """All of its frames in windows `[N, W]`, one after another as channels."""
        return torch.cat([self.unpack(rows[:, frame]) for frame in self.frames], -1)


@register("encoder", "conv")
class ConvEncoder(LatentEncoder):
    """A latent state from convolutions of each picture, joined with the observation's other parts.

    A predictable background would take over a state that only predicts itself. Two things resist
    that. Only a share `prediction` of the model's gradient reaches the encoder. And `sparsity`
    weighs mean(h) / rms(h) of a photograph's first layer h, so a feature costs the area it covers.

    Training moves each picture by up to `shift` pixels: by default a twentieth of its side, if
    that is 48 or more.
    """

    learns_from_value = False

    def __init__(
        self,
        observations: Codec,
        size: int = 64,
        width: int = 128,
        channels: int = 32,
        shift: int | None = None,
        prediction: float = 0.05,
        sparsity: float = 4.0,
        averaging: float = 0.05,
        actions: Codec | None = None,
        history: int = 1,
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
        reader = _Reader(self.window, self.pictures, size, width, channels, shift)
        self._others = _Others(observations, [picture.columns for picture in self.pictures])
        self.equip(reader, averaging, self._others.codec, width)
        self.painters: Any = nn.ModuleList(_Painter(t, self.states, width) for t in reader.trunks)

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
            is_flags = picture.columns.start >= self.observations.continuous
            rows[:, picture.columns] = pixels.round().clamp(0, 1) if is_flags else pixels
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

    pace = 0.2  # At the full learning rate, states jitter by as much as one step changes them.

    def __init__(
        self,
        window: Window,
        pictures: list[Picture],
        size: int,
        width: int,
        channels: int,
        shift: int | None,
    ) -> None:
        trunks: Any = nn.ModuleList(_Trunk(picture, channels, shift) for picture in pictures)
        others = _Others(window.codec, [frame for p in pictures for frame in p.frames])
        features = _codec(sum(math.prod(trunk.shape) for trunk in trunks))
        super().__init__([features, others.codec], size, width, 1, layer_norm=True)
        self.trunks, self._others = trunks, others

    def calibrate(self, *inputs: Tensor, keep: bool = True) -> None:
        (rows,) = inputs
        for trunk in self.trunks if not keep else []:
            trunk.calibrate(rows)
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


class _Trunk(nn.Module):
    """Features of one picture's frames. Few, strided layers keep an update quick on a CPU."""

    centre: Tensor
    gain: Tensor

    def __init__(self, picture: Picture, channels: int, shift: int | None) -> None:
        super().__init__()
        self.picture, sides = picture, np.array([picture.height, picture.width])
        self.is_photograph = sides.min() >= _LEAST_PHOTOGRAPH
        self.shift = int(sides.min() // 20 * (sides.min() >= 48)) if shift is None else shift
        inputs = picture.channels * len(picture.frames)
        if self.is_photograph:
            padding = (-sides % _PATCH + 1) // 2
            first = nn.Conv2d(inputs, channels, _PATCH, _PATCH, padding.tolist())
            sides, largest = -(-sides // _PATCH), 5
        else:
            first = nn.Conv2d(inputs, channels := -(-channels // 2), 3)
            sides, largest = sides - 2, 8
        self.layers: Any = nn.ModuleList([first])
        while sides.prod() > largest**2:
            self.layers.append(nn.Conv2d(channels, channels, 3, 2, 1))
            sides = -(-sides // 2)
        self.shape = (*sides.tolist(), channels)
        self.register_buffer("centre", torch.zeros(picture.height, picture.width, inputs))
        self.register_buffer("gain", torch.ones(inputs))

    def calibrate(self, rows: Tensor) -> None:
        """Take off the mean picture, and scale each frame as a whole."""
        images = self.picture.stacked(rows)
        self.centre.copy_(images.mean(0))
        variances = images.sub_(self.centre).square_().mean((0, 1, 2))
        variances = variances.view(-1, self.picture.channels).mean(1)
        gains = variances.where(variances > 0, 1.0).rsqrt()
        self.gain.copy_(gains.repeat_interleave(self.picture.channels))

    def forward(self, rows: Tensor, learning: bool) -> tuple[Tensor, Tensor | float]:
        """Features `[N, F]` and, while learning from photographs, the first layer's density."""
        images = self.picture.stacked(rows).sub_(self.centre)
        images = _shifted(images, self.shift) if learning and self.shift else images
        first, *later = self.layers
        weight = first.weight * self.gain[:, None, None]  # Cheaper than scaling the images.
        maps = images.permute(0, 3, 1, 2)  # Channels stay last in memory, which is faster.
        maps = functional.conv2d(maps, weight, first.bias, first.stride, first.padding).relu()
        density: Tensor | float = 0.0
        if learning and self.is_photograph:
            density = maps.mean() * (maps.square().mean() + 1e-12).rsqrt()
        for layer in later:
            maps = functional.silu(layer(maps))
        return normalised(maps.permute(0, 2, 3, 1).flatten(1)), density


class _Painter(nn.Module):
    """The mirror image of a trunk: states `[N, D]` → one frame `[N, height, width, channels]`."""

    centre: Tensor
    unit: Tensor

    def __init__(self, trunk: _Trunk, states: Codec, width: int) -> None:
        super().__init__()
        picture, self.shape, (first, *later) = trunk.picture, trunk.shape, trunk.layers
        self.network, channels = Network([states], math.prod(self.shape), width, 1), self.shape[-1]
        self.layers = nn.ModuleList(nn.ConvTranspose2d(channels, channels, 4, 2, 1) for _ in later)
        last = nn.ConvTranspose2d(channels, picture.channels, first.kernel_size, first.stride)
        self.layers.append(last)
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


def _shifted(images: Tensor, most: int) -> Tensor:
    """Each of `[N, height, width, C]` moved by up to `most` pixels, with its edges drawn out."""
    count, height, width, _ = images.shape
    offsets = torch.randint(-most, most + 1, (2, count, 1))
    down = (torch.arange(height) + offsets[0]).clamp(0, height - 1)
    across = (torch.arange(width) + offsets[1]).clamp(0, width - 1)
    pixels = (torch.arange(count)[:, None] * height + down)[..., None] * width + across[:, None]
    return images.flatten(0, 2).index_select(0, pixels.flatten().to(images.device)).view_as(images)


def _codec(numbers: int, counts: np.ndarray | tuple[()] = ()) -> Codec:
    labels = [spaces.MultiDiscrete(np.array(counts))] if len(counts) else []
    return Codec(spaces.Tuple([spaces.Box(-np.inf, np.inf, (numbers,)), *labels]))

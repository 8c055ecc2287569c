"""The convolutions that turn one picture's frames into features."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from vaml.models.encoders import normalised
from vaml.spaces import Window
from vaml.spaces.pictures import picture_axes

PATCH = 4  # The side of the squares that a large picture's first layer reads.
_LEAST_LARGE = 24  # Below this side, a picture is a grid in which every cell counts.
_MOST_COLOURS = 12  # Of a photograph: those of four frames that the environment stacks.
_FLOOR = 0.003  # Added to each variance of a patch, as a share of their mean.
_DRIFT = 0.02
_SPARSE_ENOUGH = 0.3  # The density of features that cover about a tenth of a frame.


class Picture:
    """One picture among the parts of an observation, and where a window's rows hold it."""

    def __init__(self, name: str, shape: tuple[int, ...], columns: slice, window: Window) -> None:
        self.name, self.shape, self.columns = name, shape, columns
        self.frames, self._axes = window.columns(columns), picture_axes(shape)
        self.height, self.width = (shape[axis] for axis in self._axes[:2])
        self.channels = math.prod(shape) // (self.height * self.width)
        self.is_flags = columns.start >= window.observations.continuous
        self.is_large = min(self.height, self.width) >= _LEAST_LARGE
        self.is_photograph = self.is_large and not self.is_flags and self.channels <= _MOST_COLOURS

    def unpack(self, flat: Tensor) -> Tensor:
        """`[N, size]` as `[N, height, width, channels]`."""
        arrays = flat.unflatten(1, self.shape).permute(0, *(1 + axis for axis in self._axes))
        return arrays.reshape(-1, self.height, self.width, self.channels)

    def pack(self, images: Tensor) -> Tensor:
        """The inverse of `unpack`."""
        arrays = images.reshape(-1, *(self.shape[axis] for axis in self._axes))
        return arrays.permute(0, *(1 + np.argsort(self._axes)).tolist()).flatten(1)

    def stacked(self, rows: Tensor) -> Tensor:
        """What windows `[N, W]` hold of it, one frame or change after another as channels."""
        return torch.cat([self.unpack(rows[:, frame]) for frame in self.frames], -1)

    def observed(self, rows: Tensor) -> Tensor:
        """A photograph's frames themselves, newest first, `[T, N, height, width, channels]`."""
        first, *held = (self.unpack(rows[:, frame]) for frame in self.frames)
        frames = [held[0] + first, held[0]] if held else [first]
        for change in held[1:]:
            frames.append(frames[-1] - change)
        return torch.stack(frames)


class Trunk(nn.Module):
    """Features of all frames at once. Few, strided layers keep an update quick on a CPU."""

    centre: Tensor
    gain: Tensor

    def __init__(self, picture: Picture, channels: int, shift: int) -> None:
        super().__init__()
        self.picture, self.shift = picture, shift
        inputs = picture.channels * len(picture.frames)
        self.shape, halvings = coarsest(picture, channels)
        if picture.is_large:
            padding = (-picture.height % PATCH + 1) // 2, (-picture.width % PATCH + 1) // 2
            first = nn.Conv2d(inputs, channels, PATCH, PATCH, padding)
        else:
            first = nn.Conv2d(inputs, channels := self.shape[-1], 3)
        later = [nn.Conv2d(channels, channels, 3, 2, 1) for _ in range(halvings)]
        self.layers: Any = nn.ModuleList([first, *later])
        self.register_buffer("centre", torch.zeros(picture.height, picture.width, inputs))
        self.register_buffer("gain", torch.ones(inputs))

    def calibrate(self, rows: Tensor, keep: bool) -> None:
        """Take off the mean picture, and scale each frame as a whole."""
        if keep:
            return
        images = self.picture.stacked(rows)
        self.centre.copy_(images.mean(0))
        variances = images.sub_(self.centre).square_().mean((0, 1, 2))
        variances = variances.view(-1, self.picture.channels).mean(1)
        gains = variances.where(variances > 0, 1.0).rsqrt()
        self.gain.copy_(gains.repeat_interleave(self.picture.channels))

    def forward(self, rows: Tensor, learning: bool) -> tuple[Tensor, Tensor | float]:
        """Features `[N, F]` and, while learning from large pictures, the first layer's density."""
        images = self.picture.stacked(rows).sub_(self.centre)
        images = shifted(images[None], self.shift)[0] if learning and self.shift else images
        first, *later = self.layers
        weight = first.weight * self.gain[:, None, None]  # Cheaper than scaling the images.
        maps = images.permute(0, 3, 1, 2)  # Channels stay last in memory, which is faster.
        maps = functional.conv2d(maps, weight, first.bias, first.stride, first.padding).relu()
        density: Tensor | float = 0.0
        if learning and self.picture.is_large:
            density = maps.mean() * (maps.square().mean() + 1e-12).rsqrt()
        return _features(maps, later), density


class _Filters(nn.Conv2d):
    pace = 1.0  # They must shed a background before the slower layers come to rely on it.


class WhitenedTrunk(nn.Module):
    """Features of a photograph. Its first layer reads whitened patches, of one frame at a time.

    Whitening gives every pattern in a patch the same variance, so broad changes of colour no longer
    drown small things. The rest keeps a thing's features apart from what lies behind it. They are
    absolute values, alike on a lighter and a darker ground, and changes are taken between them.
    """

    centre: Tensor
    whitening: Tensor
    goal: Tensor  # The whitening drifts towards that of the latest data.

    def __init__(self, picture: Picture, channels: int, shift: int) -> None:
        super().__init__()
        self.picture, self.shift = picture, shift
        features = -(-channels // 4) * -(-picture.channels // 3)
        self.first = _Filters(picture.channels, features, PATCH, PATCH // 2)
        halvings = coarsest(picture, channels)[1]
        inputs = [features * len(picture.frames), *[channels] * (halvings - 1)]
        self.layers = nn.ModuleList(nn.Conv2d(count, channels, 3, 2, 1) for count in inputs)
        sides = (np.array([picture.height, picture.width]) - PATCH) // (PATCH // 2) + 1
        self.shape = (*(-(-sides // 2 ** (1 + halvings))).tolist(), channels)
        self.register_buffer("centre", torch.zeros(picture.height, picture.width, picture.channels))
        for name in ("whitening", "goal"):
            self.register_buffer(name, torch.eye(picture.channels * PATCH**2))

    def calibrate(self, rows: Tensor, keep: bool) -> None:
        """Take off the first data's mean picture, and aim at whitening what is left."""
        images = self.picture.observed(rows)[0]
        if not keep:
            self.centre.copy_(images.mean(0))
        patches = images.sub_(self.centre).unfold(1, PATCH, PATCH).unfold(2, PATCH, PATCH)
        self.goal.copy_(whitening(patches.reshape(-1, len(self.goal))))
        if not keep:
            self.whitening.copy_(self.goal)

    def after_update(self, learning_rate: float) -> None:
        self.whitening.lerp_(self.goal, _DRIFT)

    def forward(self, rows: Tensor, learning: bool) -> tuple[Tensor, Tensor | float]:
        """Features `[N, F]` and, while learning, the first layer's density."""
        frames = self.picture.observed(rows).sub_(self.centre)
        frames = shifted(frames, self.shift) if learning and self.shift else frames
        weight = (self.first.weight.flatten(1) @ self.whitening).view_as(self.first.weight)
        maps = frames.flatten(0, 1).permute(0, 3, 1, 2)
        maps = functional.conv2d(maps, weight, self.first.bias, self.first.stride).abs()
        maps = functional.avg_pool2d(maps, 2, ceil_mode=True)
        density: Tensor | float = 0.0
        if learning:  # Of each frame, or a feature could save by covering just a few of them.
            squares = maps.square().mean(1) + 1e-6
            density = (squares.sqrt().mean((1, 2)) * squares.mean((1, 2)).rsqrt()).mean()
            density = (density - _SPARSE_ENOUGH).relu()
        maps = maps.permute(0, 2, 3, 1).unflatten(0, frames.shape[:2])
        maps = torch.cat([maps[0], *(maps[:-1] - maps[1:])], -1).permute(0, 3, 1, 2)
        return _features(maps, self.layers), density


def coarsest(picture: Picture, channels: int) -> tuple[tuple[int, ...], int]:
    """The shape that a picture's cells or patches are brought to, and by how many halvings."""
    sides, halvings = np.array([picture.height, picture.width]), 0
    sides, largest = (-(-sides // PATCH), 5) if picture.is_large else (sides - 2, 8)
    while sides.prod() > largest**2:
        sides, halvings = -(-sides // 2), halvings + 1
    return (*sides.tolist(), channels if picture.is_large else -(-channels // 2)), halvings


def whitening(patches: Tensor) -> Tensor:
    """The symmetric matrix that decorrelates `[N, D]`, and leaves a mean variance of one."""
    variances, axes = torch.linalg.eigh((patches.T @ patches / len(patches)).cpu().double())
    if not variances.any():
        return torch.eye(len(axes)).to(patches)
    gains = (variances + _FLOOR * variances.mean()).rsqrt()
    gains /= (variances * gains.square()).mean().sqrt()
    return (axes * gains @ axes.T).to(patches)


def shifted(frames: Tensor, most: int) -> Tensor:
    """`[T, N, height, width, C]` with each row moved by up to `most` pixels, edges drawn out."""
    _, count, height, width, _ = frames.shape
    offsets = torch.randint(-most, most + 1, (2, count, 1))
    down = (torch.arange(height) + offsets[0]).clamp(0, height - 1)
    across = (torch.arange(width) + offsets[1]).clamp(0, width - 1)
    pixels = (torch.arange(count)[:, None] * height + down)[..., None] * width + across[:, None]
    pixels = pixels.flatten().to(frames.device)
    return torch.stack([x.flatten(0, 2).index_select(0, pixels).view_as(x) for x in frames])


def _features(maps: Tensor, layers: Any) -> Tensor:
    for layer in layers:
        maps = functional.silu(layer(maps))
    return normalised(maps.permute(0, 2, 3, 1).flatten(1))

"""A figure of the pixels that the encoder and the value depend on."""

from collections.abc import Callable

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor

from vaml.agent import Agent
from vaml.models import ConvEncoder
from vaml.models.trunks import Picture

SALIENCY = "saliency.png"
_COLUMNS, _DIRECTIONS = 6, 16


def saliency(function: Callable[[Tensor], Tensor], rows: Tensor, picture: Picture) -> Tensor:
    """|∂f/∂pixel|, `[N, height, width]`: the norm over f's outputs, the colours and the frames.

    For more than one output it is estimated from random directions.
    """
    generator, squares = torch.Generator().manual_seed(0), []
    with torch.inference_mode(False), torch.enable_grad():
        outputs = function(rows := rows.clone().requires_grad_()).reshape(len(rows), -1)
        for _ in range(_DIRECTIONS if outputs.requires_grad else 0):
            signs = torch.randn(outputs.shape, generator=generator).sign().to(outputs)
            (slope,) = torch.autograd.grad(outputs, rows, signs, retain_graph=True)
            squares.append(picture.stacked(slope).square().sum(-1))
    return (
        sum(squares, rows.new_zeros(len(rows), picture.height, picture.width))
        .div(_DIRECTIONS)
        .sqrt()
    )


@torch.no_grad()
def saliency_figure(agent: Agent) -> Figure | None:
    """For a few real observations: each picture, its decoding, and what matters in it."""
    encoder, visits, value = agent.world.encoder, agent.world.origins.visits, agent.planner.value
    if not isinstance(encoder, ConvEncoder):
        return None
    rows = visits[(2 * torch.arange(_COLUMNS) + 1) * len(visits) // (2 * _COLUMNS)]
    functions: dict[str, Callable[[Tensor], Tensor]] = {"encoder": encoder}
    if value is not None:
        functions["value"] = lambda rows: value(encoder(rows))
    seen, decoded = encoder.window.newest(rows), encoder.decode(encoder(rows))
    strips: list[tuple[str, Tensor]] = []
    for picture in encoder.pictures:
        real, painted = (picture.unpack(x[:, picture.columns]) for x in (seen, decoded))
        strips += [("observed", _shown(real, real)), ("decoded", _shown(painted, real))]
        strips += [(name, saliency(f, rows, picture)) for name, f in functions.items()]

    figure = Figure(figsize=(1.3 * _COLUMNS + 0.3, 1.3 * len(strips)), layout="constrained")
    grid = figure.subplots(len(strips), _COLUMNS, subplot_kw={"xticks": [], "yticks": []})
    for axes, (name, images) in zip(grid, strips, strict=True):
        axes[0].set_ylabel(name)
        for axis, image in zip(axes, images.numpy(force=True), strict=True):
            axis.imshow(image, cmap="inferno", vmin=0, interpolation="nearest")
    return figure


def _shown(images: Tensor, real: Tensor) -> Tensor:
    """In RGB from 0 to 1, on the scale of `real`. More channels than three get a colour each."""
    low, high, channels = real.min().clamp(max=0), real.max(), images.shape[-1]
    images = (images - low) / (high - low).clamp(min=1e-12)
    if channels not in (1, 3):
        hues = np.arange(channels)[:, None] / channels - np.arange(3) / 3
        images = images @ torch.from_numpy(1 + np.cos(2 * np.pi * hues)).to(images) / 2
    return images.clamp(0, 1).expand(-1, -1, -1, 3)

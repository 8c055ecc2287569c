"""The matrix products of a network's layers."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

# From this many multiplications on, oneDNN repays its call overhead. It uses the widest vector
# units of any x86 processor, which makes it twice as fast as torch's default BLAS on AMD's.
_LARGE = 4_000_000
_HAS_ONEDNN = (
    torch.backends.mkldnn.is_available()
    and hasattr(torch.ops.mkldnn, "_linear_pointwise")
    and torch.backends.cpu.get_cpu_capability() == "AVX512"
)


def affine(inputs: Tensor, weight: Tensor, bias: Tensor, silu: bool = False) -> Tensor:
    """x W + b, or its SiLU.

    W `[I, O]` and b `[1, O]` take `[..., I]`. With a leading axis of members they take `[B, I]` or
    `[members, B, I]`.
    """
    if weight.ndim == 2 and inputs.ndim != 2:
        return affine(inputs.flatten(0, -2), weight, bias, silu).unflatten(0, inputs.shape[:-1])
    if weight.ndim == 3:
        inputs = inputs.expand(weight.shape[0], -1, -1)
    if _suits_onednn(inputs, weight):
        if not torch.is_grad_enabled():
            return _onednn(inputs, weight, bias, "swish" if silu else "none")
        outputs = _OneDNNAffine.apply(inputs, weight, bias)
    else:
        outputs = (torch.addmm if weight.ndim == 2 else torch.baddbmm)(bias, inputs, weight)
    return functional.silu(outputs) if silu else outputs


def _suits_onednn(inputs: Tensor, weight: Tensor) -> bool:
    return (
        inputs.shape[-2] * weight.shape[-2] * weight.shape[-1] >= _LARGE
        and _HAS_ONEDNN
        and inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.is_autocast_enabled("cpu")
    )


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    if right.ndim == 3:
        biases = [None] * len(right) if bias is None else bias
        return torch.stack([_onednn(*own, then) for own in zip(left, right, biases, strict=True)])
    row = None if bias is None else bias[0]
    return torch.ops.mkldnn._linear_pointwise(left, right.T, row, then, [], "")


class _OneDNNAffine(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        return _onednn(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        # Second derivatives need products that autograd can follow.
        product = torch.matmul if torch.is_grad_enabled() else _onednn
        return (
            product(gradient, weight.mT) if ctx.needs_input_grad[0] else None,
            product(inputs.mT, gradient) if ctx.needs_input_grad[1] else None,
            gradient.sum(-2, keepdim=True),
        )

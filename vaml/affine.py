"""The matrix products of a network's layers, each by the quickest route for its shape."""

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
# The default BLAS is slow at a result with few columns, so those are computed transposed.
_NARROW, _MANY_INPUTS = 16, 50_000


def affine(inputs: Tensor, weight: Tensor, bias: Tensor, silu: bool = False) -> Tensor:
    """x W + b, or its SiLU.

    W `[I, O]` and b `[1, O]` take `[..., I]`. With a leading axis of members they take `[B, I]` or
    `[members, B, I]`.
    """
    if weight.ndim == 2 and inputs.ndim != 2:
        return affine(inputs.flatten(0, -2), weight, bias, silu).unflatten(0, inputs.shape[:-1])
    if weight.ndim == 3:
        inputs = inputs.expand(weight.shape[0], -1, -1)
    if torch.compiler.is_compiling():  # Or exporting. Neither can follow a branch on batch size.
        outputs = inputs @ weight + bias
    elif _is_large(inputs, weight):
        if not torch.is_grad_enabled():
            return _onednn(inputs, weight, bias, "swish" if silu else "none")
        outputs = _Affine.apply(inputs, weight, bias, _onednn)
    elif _is_narrow(inputs, weight):
        outputs = _Affine.apply(inputs, weight, bias, _transposing)
    else:
        outputs = (torch.addmm if weight.ndim == 2 else torch.baddbmm)(bias, inputs, weight)
    return functional.silu(outputs) if silu else outputs


def _is_large(inputs: Tensor, weight: Tensor) -> bool:
    products = inputs.shape[-2] * weight.shape[-2] * weight.shape[-1]
    return products >= _LARGE and _HAS_ONEDNN and _is_plain(inputs)


def _is_narrow(inputs: Tensor, weight: Tensor) -> bool:
    return 1 < weight.shape[-1] < _NARROW and inputs.numel() >= _MANY_INPUTS and _is_plain(inputs)


def _is_plain(inputs: Tensor) -> bool:
    return inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def _onednn(left: Tensor, right: Tensor, bias: Tensor | None = None, then: str = "none") -> Tensor:
    if right.ndim == 3:
        biases = [None] * len(right) if bias is None else bias
        return torch.stack([_onednn(*own, then) for own in zip(left, right, biases, strict=True)])
    row = None if bias is None else bias[0]
    return torch.ops.mkldnn._linear_pointwise(left, right.T, row, then, [], "")


def _transposing(left: Tensor, right: Tensor, bias: Tensor | None = None) -> Tensor:
    product = (right.mT @ left.mT).mT.contiguous() if right.shape[-1] < _NARROW else left @ right
    return product if bias is None else product + bias


class _Affine(torch.autograd.Function):
    """x W + b and its gradients, all by the given `product`."""

    @staticmethod
    def forward(ctx: Any, inputs: Tensor, weight: Tensor, bias: Tensor, product: Any) -> Tensor:
        ctx.save_for_backward(inputs, weight)
        ctx.product = product
        return product(inputs, weight, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> tuple[Tensor | None, ...]:
        (inputs, weight), gradient = ctx.saved_tensors, gradients[0].contiguous()
        # Second derivatives need products that autograd can follow.
        product = torch.matmul if torch.is_grad_enabled() else ctx.product
        return (
            product(gradient, weight.mT) if ctx.needs_input_grad[0] else None,
            product(inputs.mT, gradient) if ctx.needs_input_grad[1] else None,
            gradient.sum(-2, keepdim=True),
            None,
        )

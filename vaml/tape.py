"""Recording a small computation once, and repeating it without Python or autograd.

On small networks most of the time goes to the interpreter, to building and walking the autograd
graph, and to allocation. A tape does on the CPU what a CUDA graph does on a GPU: it keeps every
intermediate tensor, and runs the same kernels into them again. Results are the same to the bit.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from types import FrameType
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

Result = TypeVar("Result")
Kernel = Callable[[], Any]

_MOST_BYTES = 32_000_000  # Beyond this the kernels take all the time, and a tape only costs memory.
_KNOWN_CODE = {"vaml", "torch", "lightning", "lightning_utilities", *sys.stdlib_module_names}


class Tape(Generic[Result]):
    """Calls `function` twice, and from then on repeats the tensor operations of the second call.

    The function must read its inputs from tensors that are changed in place, and no other state
    that changes. If `module` is given other tensors or parts, the tape is recorded anew. Each
    repeat overwrites the tensors that the last one returned.

    It is simply called every time if it reads a tensor's value in Python, leaves the CPU, is
    large, or runs any code of the user's, whose state a tape could not follow.
    """

    _result: Result
    _recorded_addresses: list[int]

    def __init__(self, function: Callable[[], Result], module: nn.Module | None = None) -> None:
        self.function, self.module = function, module
        self._calls = 0
        self._recording: _Recording | None = None

    @property
    def repeats(self) -> bool:
        return self._recording is not None

    def __call__(self) -> Result:
        if self._recording is not None and self._addresses() != self._recorded_addresses:
            self._calls, self._recording = 0, None
        if self._recording is not None:
            with torch.inference_mode():
                for kernel in self._recording.kernels:
                    kernel()
            return self._result
        self._calls += 1
        # The first call may set things up. A profiler of the user's keeps its place.
        if self._calls != 2 or sys.getprofile() or torch.is_autocast_enabled("cpu"):
            return self.function()
        with _Recording() as recording:
            sys.setprofile(recording.watch_call)
            try:
                result = self.function()
            finally:
                sys.setprofile(None)
        if recording.faithful:
            self._recording, self._result = recording, result
            self._parts = list(self.module.modules()) if self.module else []
            self._recorded_addresses = self._addresses()
        return result

    def _addresses(self) -> list[int]:
        addresses = list(map(id, vars(self.module).values())) if self.module else []
        for part in self._parts:
            addresses += map(id, part._modules.values())
            for tensors in (part._parameters, part._buffers):
                addresses += [each.data_ptr() for each in tensors.values() if each is not None]
        return addresses

    def __getstate__(self) -> dict[str, Any]:
        """A copy starts afresh, since the kernels point to the original's tensors."""
        return vars(Tape(self.function, self.module))


class _Recording(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[Kernel] = []
        self.faithful, self.size = True, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # Skipping it would import it, which takes a second.

    def watch_call(self, frame: FrameType, event: str, builtin: Any) -> None:
        if event == "call":
            package = frame.f_globals.get("__name__", "").partition(".")[0]
            self.faithful &= package in _KNOWN_CODE or package.startswith("namedtuple_")
        elif event == "c_call":  # These two read values without an operation.
            self.faithful &= builtin.__name__ not in ("numpy", "tolist")

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if self.faithful and op.namespace != "profiler":
            sys.setprofile(None)
            self._add(op, args, kwargs or {}, result)
            sys.setprofile(self.watch_call)
        return result

    def _add(self, op: Any, args: Any, kwargs: Any, result: Any) -> None:
        self.faithful &= not _reads_values(op, args, result)
        # Aliases keep today's shapes, whatever is done to the tensors later.
        args, kwargs = _aliased(args), {name: _aliased(value) for name, value in kwargs.items()}
        inputs, outputs = _tensors([args, *kwargs.values()]), _aliased(_tensors(result))
        self.faithful &= all(tensor.is_cpu and not tensor.is_sparse for tensor in inputs + outputs)
        if not self.faithful or torch.Tag.inplace_view in op.tags or "empty" in op.__name__:
            return
        if op._schema.is_mutable:
            self.kernels.append(partial(op._op, *args, **kwargs))
        elif op is torch.ops.aten.lift_fresh.default:  # torch.tensor(...), which may be changed.
            self.kernels.append(partial(outputs[0].copy_, outputs[0].clone()))
        elif not _memory(outputs) <= _memory(inputs):  # A view follows its base by itself.
            self.kernels.append(_kernel(op, args, kwargs, outputs))
            self.size += sum(tensor.nbytes for tensor in outputs)
            self.faithful = self.size <= _MOST_BYTES


def _reads_values(op: Any, args: Any, result: Any) -> bool:
    """Whether values, and not just shapes, reach Python or decide the result's shape."""
    if op is torch.ops.aten.index.Tensor:
        return any(index.dtype == torch.bool for index in _tensors(args[1]))
    return torch.Tag.dynamic_output_shape in op.tags or isinstance(result, int | float | complex)


def _kernel(op: Any, args: Any, kwargs: Any, outputs: list[Tensor]) -> Kernel:
    """The cheapest call that computes `op` into `outputs`."""
    name, out = op.overloadpacket.__name__, outputs[0]
    match name, args:
        case "add" | "sub" | "mul" | "div", [Tensor(dtype=torch.float32) as left, int() | float()]:
            args = left, left.new_tensor(args[1])  # Or each call would convert the number.
        case "_to_copy", [source]:
            return partial(out.copy_, source)
        case "scalar_tensor", [number]:
            return partial(out.fill_, number)
        case "rand" | "randn", _:
            fill = out.uniform_ if name == "rand" else out.normal_
            return partial(fill, generator=kwargs.get("generator"))
    if len(outputs) == 1 and torch.Tag.nondeterministic_seeded not in op.tags:
        for function, keyword in _out_variants(op):
            with suppress(TypeError, RuntimeError):
                kernel = partial(function, *args, **kwargs, **{keyword: out})
                kernel()
                return kernel
    compute = partial(op._op, *args, **kwargs)
    return lambda: list(map(Tensor.copy_, outputs, _tensors(compute())))


@cache
def _out_variants(op: Any) -> list[tuple[Callable[..., Any], str]]:
    """Functions like `op` that write into a given tensor, quickest first, and their word for it."""

    def inputs(overload: Any) -> list[tuple[str, Any]]:
        return [(a.name, a.type) for a in overload._schema.arguments if not a.is_out]

    packet = op.overloadpacket
    binding = getattr(torch._VF, packet.__name__, None)
    variants = [(binding, "out")] if binding else []
    for other in (getattr(packet, name) for name in packet.overloads()):
        if inputs(other) == inputs(op):
            variants += [(other._op, a.name) for a in other._schema.arguments if a.is_out]
    return variants


def _tensors(nest: Any) -> list[Tensor]:
    if isinstance(nest, list | tuple):
        return [tensor for part in nest for tensor in _tensors(part)]
    return [nest] if isinstance(nest, Tensor) else []


def _aliased(nest: Any) -> Any:
    if isinstance(nest, list | tuple):
        return [_aliased(part) for part in nest]
    return nest.detach() if isinstance(nest, Tensor) else nest


def _memory(tensors: list[Tensor]) -> set[int]:
    return {tensor.untyped_storage().data_ptr() for tensor in tensors}

"""An agent's policy as a file that runs without vaml."""

import io
import logging
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.export import ExportedProgram
from torch.export.passes import move_to_device_pass

from vaml.errors import VamlError, require
from vaml.folders import check_replaceable
from vaml.models import World
from vaml.planners import Planner
from vaml.planners.risk import RiskAverse
from vaml.spaces.traced import decode, encode, refuse_unless
from vaml.storage import write_atomically

_MARK = "Exported by vaml"


def export(world: World, planner: Planner, path: str | Path) -> None:
    """Trace how an agent acts, and write that as `.pt2` for `torch.export`, or as `.onnx`."""
    path = Path(path)
    if path.suffix not in (".pt2", ".onnx"):
        raise VamlError(f"Cannot tell the format of {path}. End its name with .pt2 or .onnx.")
    if not planner.stateless:
        raise VamlError(
            f"The action of {type(planner).__name__} is no fixed function, so it cannot be "
            "exported. For a search, export vaml.Agent(agent.world, agent.planner.base). If your "
            "own planner's action depends on the states alone, give it `stateless = True`."
        )
    if path.suffix == ".onnx":
        require("onnxscript", "onnx")
    check_replaceable(path, "a policy from vaml", lambda old: _MARK.encode() in old.read_bytes())
    policy = Policy(world, planner)
    program = _trace(policy)
    content = _as_onnx(program, policy) if path.suffix == ".onnx" else _as_archive(program)
    with write_atomically(path) as file:
        file.write(content)


class Policy(nn.Module):
    """What `Agent.act` computes, as a function of batches. `examples` has its inputs, in order.

    The world and the planner are not submodules, so an export holds only the tensors that acting
    reads, and none of the logged states.
    """

    def __init__(self, world: World, planner: Planner) -> None:
        super().__init__()
        self.parts, seen, device = (world, planner), world.observations, world.device
        examples = {"observation": seen.decode(torch.zeros(2, seen.size))}
        if world.allowed.network is not None:
            examples["action_mask"] = np.ones((2, sum(world.actions.categories)), np.int8)
        if past := world.window.length - 1:
            examples["memory"] = np.zeros((2, 1 + past * (seen.size + world.actions.size)), "f")
        if isinstance(planner, RiskAverse):
            examples["earned"] = np.zeros(2, "f")
            if planner.gamma < 1:
                examples["discount"] = np.ones(2, "f")
        self.examples = _as_tensors(examples, device)

    def forward(self, *inputs: Any) -> Tensor | tuple[Tensor, Tensor]:
        (world, planner), given = self.parts, dict(zip(self.examples, inputs, strict=True))
        rows = encode(world.observations.space, given["observation"], like=world.low)
        if "memory" in given:
            age, frames, taken = self._recall(given["memory"], rows)
            rows = world.window.join(frames, taken, age[:, 0])
        states, allowed = world.encoder(rows), None
        if "action_mask" in given:
            allowed = given["action_mask"] != 0
            for part in allowed.split(world.actions.categories, -1):
                states = refuse_unless(part.any(-1, keepdim=True), states)
        if isinstance(planner, RiskAverse):
            earned = given["earned"].type_as(states)
            discount = given.get("discount", torch.ones_like(earned)).type_as(states)
            states = planner.with_budgets(states, earned, discount)
        actions = planner.act_among(world, states, allowed)
        if "memory" not in given:
            return decode(world.actions, actions)
        memory = torch.cat([age + 1, *frames[:-1], actions, *taken[:-1]], -1)
        return decode(world.actions, actions), memory

    def _recall(self, memory: Tensor, newest: Tensor) -> tuple[Tensor, list[Tensor], list[Tensor]]:
        """The episode's age, its observations and its actions, newest first. Zeros start one."""
        world, _ = self.parts
        past = world.window.length - 1
        sizes = [1] + [world.observations.size] * past + [world.actions.size] * past
        age, *stored = memory.type_as(newest).split(sizes, -1)
        return (
            age,
            [newest, *(frame.where(age > 0, newest) for frame in stored[:past])],
            stored[past:],
        )


@torch.no_grad()
def _trace(policy: Policy) -> ExportedProgram:
    inputs, batch = tuple(policy.examples.values()), torch.export.Dim("batch")
    sizes: Any = torch.export.ShapesCollection()
    for _, tensor in _named(policy.examples):
        sizes[tensor] = {0: batch}
    policy(*inputs)  # So that what the agent computes on first use, and keeps, is a real tensor.
    try:
        program = torch.export.export(policy, inputs, dynamic_shapes=sizes, strict=False)
    except RuntimeError as error:
        raise VamlError(
            f"torch.export cannot follow this agent: {str(error).splitlines()[0]} In code of your "
            "own, branch on no tensor's values, and write x.shape[0] for len(x)."
        ) from error
    for name, tensor in program.constants.items():  # Views of one tensor would not be saved whole.
        program.constants[name] = tensor.detach().clone()
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)  # It names folders on this machine.
    return move_to_device_pass(program, "cpu")


def _as_archive(program: ExportedProgram) -> bytes:
    buffer = io.BytesIO()
    torch.export.save(program, buffer, extra_files={"origin": _MARK})
    return buffer.getvalue()


def _as_onnx(program: ExportedProgram, policy: Policy) -> bytes:
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # It lists torchvision's operators.
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*LeafSpec.*")
        converted: Any = torch.onnx.export(
            program,
            input_names=[name for name, _ in _named(policy.examples)],
            output_names=["action", *["next_memory"] * ("memory" in policy.examples)],
            dynamo=True,
            verbose=False,
        )
    model = converted.model_proto
    model.doc_string = _MARK
    return model.SerializeToString()


def _as_tensors(batch: Any, device: torch.device) -> Any:
    if isinstance(batch, dict):
        return {key: _as_tensors(part, device) for key, part in batch.items()}
    if isinstance(batch, tuple):
        return tuple(_as_tensors(part, device) for part in batch)
    return torch.tensor(batch, device=device)


def _named(batch: Any, *path: Any) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a nest of dicts and tuples, each under its keys joined by dots."""
    if isinstance(batch, Tensor):
        yield ".".join(map(str, path)), batch
    else:
        for key, part in batch.items() if isinstance(batch, dict) else enumerate(batch):
            yield from _named(part, *path, key)

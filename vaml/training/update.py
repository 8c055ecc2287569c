"""One gradient update of a world and its planner."""

import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from vaml.agent import Agent
from vaml.data import Transitions
from vaml.losses.objective import Objective
from vaml.models import World
from vaml.optimiser import adam, held_fixed, trainable

# Torch's own generator is the faster one, and C++ calls small kernels sooner than Python.
_CPU_OPTIONS: Any = {"fallback_random": True, "cpp_wrapper": True}
_CUDA_OPTIONS: Any = {"fallback_random": True, "triton.cudagraphs": True}


class Update:
    """The world descends the objective, and the planner its own loss, each by its own optimiser.

    The planner's gradient passes through the model and the heads without training them. It does
    train the encoder.
    """

    def __init__(self, agent: Agent, objective: Objective, learning_rate: float) -> None:
        self.agent, self.objective = agent, objective
        optimizers = adam(agent.world, learning_rate), agent.planner.optimizer()
        self.optimizers = [optimizer for optimizer in optimizers if optimizer]
        self._rates = [[group["lr"] for group in each.param_groups] for each in self.optimizers]
        self._dynamics = trainable(agent.world.model) + trainable(agent.world.heads)
        self._plan: Callable[..., Any] = agent.planner.update
        self._fit: Callable[..., Any] = objective.forward

    def compile(self) -> None:
        self._fit = _Compiled(self.objective.forward)
        if self.agent.planner.compilable:
            self._plan = _Compiled(self.agent.planner.update)

    def __call__(
        self, observed: Transitions, backward: Callable[[Tensor], None], pace: float = 1.0
    ) -> dict[str, Tensor]:
        """Learn from a batch, at `pace` times the learning rates, and return each loss."""
        world = self.agent.world
        batch, encoding = world.encoder.for_learning(observed)
        with held_fixed(self._dynamics):
            planning = self._plan(world, batch)
        # A critic that needs no gradient is cheaper than a `frozen` one, and can be compiled.
        with held_fixed(w for term in self.objective.terms.values() for w in term.critic_weights):
            total, losses = self._fit(world, batch, self.agent.planner)
        for name, loss in [("planner", planning), ("encoder", encoding)]:
            if loss is not None:
                total, losses[name] = total + loss, loss
        backward(total)
        for optimizer, rates in zip(self.optimizers, self._rates, strict=True):
            for group, rate in zip(optimizer.param_groups, rates, strict=True):
                group["lr"] = pace * rate
            optimizer.step()
            optimizer.zero_grad()
        return losses


class _Compiled:
    """A function under `torch.compile` or, where that fails for want of a compiler, as it is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.plain = function
        self.fast: Callable[..., Any] | None = None  # Made once the device is known.

    def __call__(self, world: World, *arguments: Any) -> Any:
        if self.fast is None:
            options = _CUDA_OPTIONS if world.device.type == "cuda" else _CPU_OPTIONS
            self.fast = torch.compile(self.plain, dynamic=False, options=options)
        try:
            return self.fast(world, *arguments)
        except RuntimeError as error:
            result = self.plain(world, *arguments)  # A fault of the function's own is raised here.
            self.fast = self.plain
            cause = str(error).strip().splitlines()[0]
            warnings.warn(f"Training goes on without torch.compile: {cause}", stacklevel=2)
            return result

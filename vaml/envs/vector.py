"""Several instances of an environment, in one of Gymnasium's vector environments."""

import signal
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

from vaml.errors import VamlError, check_limit, check_positive

Order = Callable[[gymnasium.Env], Any]

STOPPING = [number for number in signal.Signals if number.name in ("SIGINT", "SIGTERM", "SIGUSR2")]
# A forked process knows the environments that its parent registered. Elsewhere forking is unsafe.
_START = "fork" if sys.platform == "linux" else None


def check_instances(envs: int, vectorize: str) -> None:
    check_positive(envs=envs)
    check_limit("envs", envs, 1000, "Lower it.")
    if vectorize not in ("sync", "async"):
        raise VamlError(f"vectorize is sync, or async for a process each, not {vectorize!r}.")


class Instances:
    """`count` environments that carry out orders together: in turn, or each in its own process.

    Orders travel by the vector environment's `call`. Its `step` moves every instance, wanted or
    not, casts what they observe, and drops the others' steps when one raises.
    """

    def __init__(
        self, make: Callable[[], gymnasium.Env], count: int = 1, vectorize: str = "sync"
    ) -> None:
        check_instances(count, vectorize)
        self.count, self._waiting = count, False
        self._envs: Any
        makers: list[Any] = [partial(_Instance, make, number) for number in range(count)]
        if count == 1:
            self._envs = make()
        elif vectorize == "sync":
            self._envs = SyncVectorEnv(makers)
        else:
            self._envs = AsyncVectorEnv(makers, shared_memory=False, context=_START)
            self._envs.call("carry_out", dict.fromkeys(range(count), _leave_signals_to_parent))

    def carry_out(self, orders: Mapping[int, Order]) -> Iterator[tuple[int, Any]]:
        """Each instance's number with its order's result. Any error is raised after the results."""
        if self.count == 1 or not orders:
            yield from ((number, order(self._envs)) for number, order in orders.items())
            return
        self._waiting = True
        try:
            results = self._envs.call("carry_out", orders)
        except (EOFError, ConnectionError) as error:
            raise VamlError("An environment's process died. Run with envs=1 to see why.") from error
        self._waiting = False
        yield from ((n, results[n]) for n in orders if not isinstance(results[n], Exception))
        for result in results:
            if isinstance(result, Exception):
                raise result

    def close(self) -> None:
        if self._waiting and isinstance(self._envs, AsyncVectorEnv):
            for process in self._envs.processes:  # Closing would wait for answers that were lost.
                process.kill()
            self._envs.closed = True
        self._envs.close()


class _Instance(gymnasium.Wrapper):
    def __init__(self, make: Callable[[], gymnasium.Env], number: int) -> None:
        super().__init__(make())
        self.number = number

    def carry_out(self, orders: Mapping[int, Order]) -> Any:
        try:
            return orders[self.number](self.env) if self.number in orders else None
        except Exception as error:  # Its traceback would not cross to another process.
            error.add_note(f"In environment {self.number}:\n{traceback.format_exc()}")
            return error


def _leave_signals_to_parent(_: gymnasium.Env) -> None:
    """Ctrl-C and schedulers signal every process, but the parent decides when to stop."""
    for number in STOPPING:
        signal.signal(number, signal.SIG_IGN)

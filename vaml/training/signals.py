"""Stopping between episodes, so that a resumed run ends as an unbroken one."""

import signal
import sys
import threading
from typing import Any

from lightning import Callback, Trainer
from lightning.pytorch.utilities.exceptions import SIGTERMException

from vaml.envs.vector import STOPPING


class PatientSignals(Callback):
    """Holds a signal back until the episode ends, then passes it to the process's own handler.

    So Ctrl-C interrupts and SIGTERM exits with 143, while submitit may ignore SIGTERM and requeue
    on SIGUSR2. Nothing waits for a slow environment's episode, or for a signal sent twice.
    """

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {number: signal.getsignal(number) for number in STOPPING}
        self.pending: list[int] = []

    def on_train_start(self, trainer: Trainer, loop: Any) -> None:
        """Replaces Lightning's handler. It puts the earlier ones back when training ends."""
        self.collector = loop.collector
        self.collector.on_delay.append(self._deliver)
        if trainer.world_size == 1 and threading.current_thread() is threading.main_thread():
            for number in self.handlers:
                signal.signal(number, self._receive)

    def on_train_batch_end(self, *_: Any) -> None:
        self._deliver()

    def on_exception(self, trainer: Trainer, loop: Any, exception: BaseException) -> None:
        if isinstance(exception, SIGTERMException):  # Which would exit with 0.
            exception.code = 128 + signal.SIGTERM

    def _receive(self, number: int, _: Any) -> None:
        self.pending.append(number)
        if not self.collector.playing or self.pending.count(number) > 1:
            self._deliver()

    def _deliver(self) -> None:
        while self.pending:
            number = self.pending.pop(0)
            if callable(handler := self.handlers[number]):
                handler(number, None)
            elif handler != signal.SIG_IGN:
                sys.exit(128 + number)

"""Runs `vaml train` with the given options, and prints the share of CPU time spent evaluating."""

import sys
import time
from collections.abc import Callable
from typing import Any
from unittest import mock

from vaml.cli.main import main
from vaml.training import callbacks

seconds: list[float] = []


def timed(function: Callable[..., Any]) -> Callable[..., Any]:
    def run(*arguments: Any, **options: Any) -> Any:
        start, result = time.process_time(), function(*arguments, **options)
        seconds.append(time.process_time() - start)
        return result

    return run


if __name__ == "__main__":
    sys.argv.insert(1, "train")
    parts: Any = {name: timed(getattr(callbacks, name)) for name in ("run_episodes", "diagnose")}
    with mock.patch.multiple(callbacks, **parts):
        main()
    total = time.process_time()
    print(f"Evaluation: {sum(seconds):.1f} of {total:.1f} CPU-seconds, {sum(seconds) / total:.1%}")

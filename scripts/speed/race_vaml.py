"""`vaml train` with its defaults, until the referee stops it. Its arguments come as one JSON."""

import json
import sys
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

import vaml
from scripts.speed.referee import Referee
from vaml.cli.main import main

ENTRY = json.loads(sys.argv[1])
REFEREE, OUT = Referee(**ENTRY["referee"]), Path(ENTRY["referee"]["result"]).with_suffix("")


class AfterEachRound(Logger):
    """Hands the agent to the referee as the run has just saved it."""

    name = version = "referee"

    def log_hyperparams(self, *_: Any, **__: Any) -> None:
        REFEREE.start()

    def log_metrics(self, metrics: Any, step: int | None = None) -> None:
        REFEREE.check(step or 0, lambda: vaml.load_agent(OUT))


if __name__ == "__main__":
    sys.argv[1:] = ["train", f"seed={ENTRY['seed']}", f"steps={ENTRY['steps']}", f"out={OUT}"]
    sys.argv += [f"env.{name}={value}" for name, value in ENTRY["referee"]["env"].items()]
    sys.argv += ["trainer.progress=false", "evaluation.curve_episodes=0", "evaluation.episodes=1"]
    sys.argv += ["+logger.referee._target_=__main__.AfterEachRound", *ENTRY["options"]]
    main()
    REFEREE.finish(ENTRY["steps"], reached=False)

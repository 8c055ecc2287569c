"""d3rlpy's side of the benchmark. It runs in d3rlpy's own environment, on one log.

    python d3rlpy_side.py ALGORITHM STEPS SEED LOG.npz OUT

Figures go to OUT.json. `fqe` evaluates the actions in OUT.npy. Any other algorithm then answers
each line of its input, a batch of observations in JSON, with a line of actions.
"""

import json
import sys
import time
from contextlib import redirect_stdout
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import d3rlpy
import numpy as np
import torch
from d3rlpy import algos, ope, preprocessing

CONFIGS = {"iql": algos.IQLConfig, "td3bc": algos.TD3PlusBCConfig, "cql": algos.DiscreteCQLConfig}


def main(name: str, steps: str, seed: str, path: str, out: str) -> None:
    torch.set_num_threads(1)
    d3rlpy.seed(int(seed))
    log = dict(np.load(path))
    gamma, discrete = float(log.pop("gamma")), log["actions"].ndim == 1
    starts = log["observations"][np.roll(log["terminals"] | log["timeouts"], 1)]
    size = int(log.pop("action_size"))
    data = d3rlpy.dataset.MDPDataset(**log, action_size=size)
    scalers: dict[str, Any] = {"observation_scaler": preprocessing.StandardObservationScaler()}
    if not discrete:
        scalers["action_scaler"] = preprocessing.MinMaxActionScaler()
    if name == "fqe":
        chosen = np.load(f"{out}.npy")
        policy = SimpleNamespace(impl=SimpleNamespace())
        config = ope.FQEConfig(gamma=gamma, **scalers)
        learner = (ope.DiscreteFQE if discrete else ope.FQE)(policy, config)
        policy.impl.predict_best_action = by_lookup(config, log["observations"], chosen)
    else:
        learner = CONFIGS[name](**scalers).create()

    began = time.process_time()
    silent = d3rlpy.logging.NoopAdapterFactory()
    learner.fit(data, int(steps), int(steps), show_progress=False, logger_adapter=silent)
    figures = {"cpu": time.process_time() - began}
    if name == "fqe":
        first = chosen[np.roll(log["terminals"] | log["timeouts"], 1)]
        figures["estimate"] = float(learner.predict_value(starts, first).mean())
    Path(f"{out}.json").write_text(json.dumps(figures))
    for line in sys.stdin:
        actions = learner.predict(np.array(json.loads(line), np.float32))
        print(json.dumps(actions.tolist()), file=sys.__stdout__, flush=True)


def by_lookup(config: Any, observations: np.ndarray, actions: np.ndarray) -> Any:
    """A policy between scaled tensors, from its actions at the logged observations."""
    table: dict[bytes, int] = {}

    def act(seen: torch.Tensor) -> torch.Tensor:
        if not table:
            scaled = config.observation_scaler.transform(torch.tensor(observations)).numpy()
            table.update((row.tobytes(), place) for place, row in enumerate(scaled))
        # A terminal step's next observation is blank, and its action has no weight.
        taken = torch.tensor(actions[[table.get(row.tobytes(), 0) for row in seen.numpy()]])
        return config.action_scaler.transform(taken) if config.action_scaler else taken

    return act


if __name__ == "__main__":
    with Path(f"{sys.argv[-1]}.txt").open("w") as notes, redirect_stdout(notes):
        main(*sys.argv[1:])

"""A model-free peer, until the referee stops it. Its arguments come as one JSON."""

import json
import sys
import time
from typing import Any

import gymnasium
import torch
from hydra.utils import get_class

if __name__ == "__main__":
    entry = json.loads(sys.argv[1])
    algorithm = get_class(entry["algorithm"])
    torch.set_num_threads(1)

    began = time.process_time()
    from scripts.speed.referee import Referee

    referee = Referee(**entry["referee"])
    referee.off_clock = time.process_time() - began  # A peer does not pay for importing vaml.

    env = gymnasium.wrappers.FlattenObservation(referee.make_env())
    model = algorithm("MlpPolicy", env, seed=entry["seed"], **entry["settings"])

    def act(observation: Any) -> Any:
        return model.predict(env.observation(observation), deterministic=True)[0]

    referee.start()
    while True:  # Checks come as often as the ends of vaml's rounds.
        more = max(entry["first_check"], model.num_timesteps // 10)
        model.learn(more, reset_num_timesteps=False)
        referee.check(model.num_timesteps, lambda: act)

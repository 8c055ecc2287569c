"""Write heater.csv, the log of the guide: 100 batches under a controller with 1 kW of dither."""

import numpy as np
import pandas as pd

from scripts.offline.plants import TASKS, Dithered, Heater
from vaml.envs import run_episodes

if __name__ == "__main__":
    task, rng = TASKS["heater"], np.random.default_rng(31)
    log = run_episodes(task.make, Dithered(task, "little", Heater.action_space, rng), 100, 31)
    table = pd.DataFrame(log.observations, columns=list(Heater.NAMES))
    table.insert(0, "batch", np.roll(log.ends, 1).cumsum())
    table.insert(1, "grade", np.where(table.pop("grade_B"), "B", "A"))
    table = table.assign(
        kW=np.ravel(np.array(log.actions)), profit=log.rewards, trip=log.terminated
    )
    table.to_csv("heater.csv", index=False, float_format="%.3f")

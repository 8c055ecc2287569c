import numpy as np
import pandas as pd
import pytest


@pytest.fixture
def tank():
    """Makes the log of a level that should stay at 0, under a controller that holds it at -2."""

    def make(dither=0.3, episodes=40, steps=15, seed=0):
        rng, rows = np.random.default_rng(seed), []
        for episode in range(episodes):
            level, site = rng.normal(-2, 1), rng.choice(["north", "south"])
            for _ in range(steps):
                flow = -0.5 * (level + 2) + dither * rng.normal()
                rows.append((episode, level, site, flow, -(level**2)))
                level += 0.5 * flow + 0.05 * rng.normal()
        names = ["episode", "level_m", "site", "flow", "reward"]
        return pd.DataFrame(rows, columns=names).assign(terminated=False)

    return make

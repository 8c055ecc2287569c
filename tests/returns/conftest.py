import numpy as np
import pytest

from vaml.data import Episodes


@pytest.fixture
def walk():
    """Episodes of a random walk on 0..4 that pays 1 a step right, and 5 on leaving from 4."""

    def log(episodes, seed=0, limit=None):
        rng, rows = np.random.default_rng(seed), []
        for _ in range(episodes):
            state, length, over = int(rng.integers(5)), 0, False
            while not over:
                right = rng.random() < 0.6
                ended, length = bool(right and state == 4), length + 1
                following = int(np.clip(state + (1 if right else -1), 0, 4))
                over = ended or length == limit
                rows.append((state, 5.0 if ended else float(right), following, ended, over > ended))
                state = following
        states, *rest = map(np.array, zip(*rows, strict=True))
        return Episodes(states, None, *rest)

    return log

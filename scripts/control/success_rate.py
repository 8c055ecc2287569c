"""The exact expected return of saved agents in a toy-text task, beside the best possible."""

from pathlib import Path

import torch
from omegaconf import DictConfig

import vaml
from scripts.study import read_options
from vaml.envs import make_env
from vaml.planners import FiniteMDP


def main(config: DictConfig) -> None:
    env = make_env(config.env)
    mdp = FiniteMDP.from_env(env)
    starts = torch.tensor(env.get_wrapper_attr("initial_state_distrib"))

    def expected_return(policy: list[int] | None) -> float:
        """Undiscounted, within the time limit. Without a policy, the best that any can do."""
        values = torch.zeros_like(starts)
        for _ in range(env.get_wrapper_attr("_max_episode_steps")):
            q_values = mdp.backup(values, 1.0)
            values = q_values.amax(1) if policy is None else q_values[range(len(starts)), policy]
        return float(starts @ values)

    print(f"best possible: {expected_return(None):.4f}")
    for path in sorted(Path(config.runs).rglob("config.json")):
        policy = vaml.load_agent(path.parent).act_many(list(range(len(starts))))
        print(f"{path.parent}: {expected_return(policy):.4f}")


if __name__ == "__main__":
    main(read_options(__file__))

"""Log a uniformly random policy to a file that `vaml train data=` reads."""

import hydra
from omegaconf import DictConfig

from vaml.envs import make_env, run_episodes


@hydra.main("conf", "log_random", version_base="1.3")
def main(config: DictConfig) -> None:
    actions = make_env(config.env).action_space
    actions.seed(config.seed)
    episodes = run_episodes(
        lambda: make_env(config.env), lambda _: actions.sample(), config.episodes, config.seed
    )
    episodes.save(config.out)


if __name__ == "__main__":
    main()

"""Log a uniformly random policy to a file that `vaml train data=` reads."""

from omegaconf import DictConfig

from scripts.study import read_options
from vaml.envs import make_env, run_episodes


def main(config: DictConfig) -> None:
    actions = make_env(config.env).action_space
    actions.seed(config.seed)
    episodes = run_episodes(
        lambda: make_env(config.env), lambda _: actions.sample(), config.episodes, config.seed
    )
    episodes.save(config.out)


if __name__ == "__main__":
    main(read_options(__file__))

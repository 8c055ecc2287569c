defaults:
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none
  - _self_

seeds: [31, 32, 33]
only: ""  # A pattern for task/method.
out: runs/dyna

methods:  # The options of Dyna.
  alone: null
  dyna: {}
  updates: {real_share: 1, model_updates: 0, sparsity: 0}  # As many updates, on real steps.
  lasso: {real_share: 1, model_updates: 0}  # Likewise, with the lasso.

small:
  learning_rate: 0.001
  gamma: 0.98
  batch_size: 128
  policy_kwargs: {net_arch: [64, 64], optimizer_kwargs: {fused: true}}

tasks:  # steps is each method's budget. A run stops at its first score of target or more.
  sac:
    agent: SAC
    settings: ${small}
    env: {id: Pendulum-v1}
    steps: {alone: 15000, dyna: 3000, updates: 3000}
    every: 250
    episodes: 50
    target: -200
  td3:
    agent: TD3
    settings:
      learning_rate: 0.001
      gamma: 0.98
      batch_size: 128
      action_noise: 0.1
      policy_kwargs: ${small.policy_kwargs}
    env: {id: Pendulum-v1}
    steps: {alone: 20000, dyna: 3000, updates: 3000}
    every: 250
    episodes: 50
    target: -200
  dqn:
    agent: DQN
    settings:  # Those of RL Zoo, whose ε falls for 8,000 steps.
      learning_rate: 0.0023
      batch_size: 64
      learning_starts: 1000
      target_update_interval: 10
      train_freq: 256
      gradient_steps: 128
      exploration_fraction: 0.16
      exploration_final_eps: 0.04
      policy_kwargs: {net_arch: [256, 256], optimizer_kwargs: {fused: true}}
    env: {id: CartPole-v1}
    steps: {alone: 50000, dyna: 50000, updates: 50000}
    every: 512
    episodes: 20
    target: 450
  distractors:
    agent: SAC
    settings: ${small}
    env: {id: Pendulum-v1, distractors: 30}
    steps: {alone: 15000, dyna: 3000, updates: 3000, lasso: 3000}
    every: 250
    episodes: 50
    target: -200
  cheetah:
    agent: SAC
    settings: ${small}
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2}
    steps: {alone: 12000, dyna: 4000, updates: 4000}
    every: 4000
    episodes: 5
    target: null

hydra:
  output_subdir: null
  run:
    dir: .

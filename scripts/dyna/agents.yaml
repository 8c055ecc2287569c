seeds: [31, 32, 33]
only: ""  # A pattern for task/method.
out: runs/dyna

methods:  # The options of Dyna, if there is one.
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
  sac: &pendulum
    agent: SAC
    settings: ${small}
    env: {id: Pendulum-v1}
    steps: {alone: 15000, dyna: 2000, updates: 2000}
    every: 250
    episodes: 30
    target: -200
  td3:
    <<: *pendulum
    agent: TD3
    settings:
      gamma: 0.98
      batch_size: 128
      action_noise: 0.1
      policy_kwargs: ${small.policy_kwargs}
  dqn: &cartpole
    agent: DQN
    settings: &dqn
      learning_rate: 0.001
      batch_size: 128
      learning_starts: 500
      train_freq: 50
      gradient_steps: 25
      target_update_interval: 250
      exploration_fraction: 0.08
      exploration_final_eps: 0.04
      policy_kwargs: ${small.policy_kwargs}
    env: {id: CartPole-v1}
    steps: {alone: 50000, dyna: 8000, updates: 5000}
    every: 500
    episodes: 10
    target: 450
  dqn_10_steps:  # Dyna gives DQN 10-step returns, so here it has those on real steps.
    <<: *cartpole
    settings: {<<: *dqn, n_steps: 10}
    steps: {alone: 50000, updates: 5000}
  distractors:
    <<: *pendulum
    env: {id: Pendulum-v1, distractors: 30}
    steps: {alone: 7500, dyna: 2500, updates: 2500, lasso: 2500}
  cheetah:
    agent: SAC
    settings: ${small}
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2}
    steps: {alone: 7500, dyna: 2500, updates: 2500}
    every: 2500
    episodes: 5
    target: .inf
  default_sac: {<<: *pendulum, settings: {}, steps: {alone: 15000, dyna: 2000}}
  default_td3: {<<: *pendulum, agent: TD3, settings: {}, steps: {alone: 15000, dyna: 2000}}
  default_dqn: {<<: *cartpole, settings: {}, steps: {alone: 50000, dyna: 6000}}

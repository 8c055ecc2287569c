env: scripts.dyna.noisy_pendulum:NoisyPendulum-v0
real_steps: 3000  # That the model learns from.
steps: 150000  # Of each PPO.
envs: 16
ppo:
  n_steps: 256
  batch_size: 256
  gamma: 0.9
  learning_rate: 0.002
  use_sde: true
  sde_sample_freq: 4
episodes: 100
seeds: [31, 32, 33]
out: runs/inside

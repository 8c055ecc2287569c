parts: [time_to_score, pets, operations, own_code, scaling]
out: runs/benchmark

# time_to_score
seeds: [22, 23, 24]
only: ""  # A regular expression for the tasks to run.
vaml: []  # Options for `vaml train`.
peers: [SBX, SAC, CrossQ]
sizes: [small, default]

tasks:  # vaml gives up after `steps`.
  walker-walk:
    env: {id: "shimmy:dm_control/walker-walk-v0", repeat: 2}
    target: 900
    episodes: 10
    steps: 100000
  cheetah-run:
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2}
    target: 500
    episodes: 10
    steps: 100000
  Hopper:
    env: {id: Hopper-v5}
    target: 2000
    episodes: 10
    steps: 100000
  walker-walk-distractors:
    env: {id: "shimmy:dm_control/walker-walk-v0", repeat: 2, distractors: 50}
    target: 800
    episodes: 10
    steps: 100000
  Pendulum:
    env: {id: Pendulum-v1}
    target: -200
    episodes: 30
    steps: 5000
    first_check: 200
    start_up_aside: true

small: {batch_size: 128, learning_rate: 0.001, policy_kwargs: {net_arch: [128, 128]}}
algorithms:
  SBX: {class: sbx.SAC, python: "${sbx}", small: "${small}", default: {}}
  SAC: {class: stable_baselines3.SAC, small: "${small}", default: {}}
  CrossQ: {class: sb3_contrib.CrossQ, small: "${small}", default: {}}
sbx: .sbx/bin/python

# pets and operations
mbrl: .mbrl/bin/python
threads: [1, 2]
turns: 3

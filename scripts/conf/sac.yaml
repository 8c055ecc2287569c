defaults: [quiet, _self_]

env:
  id: Pendulum-v1
  distractors: 0
inside: null  # A run, to train only in its model.
steps: 10000
target: null  # Stop at the first score that reaches this.
every: 1000
episodes: 100
width: 256
learning_rate: 0.001
gamma: 0.98
gradient_steps: 1  # For each step of the environment.
threads: 1
seed: 0
out: runs/sac/${seed}

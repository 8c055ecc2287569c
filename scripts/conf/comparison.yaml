defaults: [quiet, _self_]

envs: [Pendulum-v1, Reacher-v5]
methods: [vaml, mle, sac]
steps: 4000
seeds: [1, 2, 3, 4, 5]
episodes: 100
distractors: [0, 10, 30, 100]
width: 64  # While the distractors vary.
widths: [8, 16, 32, 64, 128]
width_distractors: 30  # While the width varies.
sac_updates: {Pendulum-v1: 2, Reacher-v5: 1}  # For each real step; the better of the two.
jobs: 2
out: runs/comparison

study: discrete  # Or truncation, pendulum, or cartpole, which needs quantile-forest.
episodes: [50, 200, 1000]
seeds: 10
out: runs/returns_accuracy

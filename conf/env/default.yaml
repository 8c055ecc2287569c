id: null  # Pendulum-v1, or none if there is data.
kwargs: {}
repeat: 1  # Steps for which each action is held.
distractors: 0
mix: false
noise: 0.0  # In the distractors' dynamics.
time_limit: null  # The environment's own, or else 1,000.

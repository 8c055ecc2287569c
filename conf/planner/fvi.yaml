name: fvi
gamma: 0.99
epsilon: 0.0
width: 128
sparsity: 4.0
averaging: 0.05
policy_averaging: 0.01
rollout: 3  # Model steps in each backup.
trace_decay: 0.9
randomness: null  # 0.4 for a Box, and 0.2 for discrete actions.
tremble: null  # 0.1, for discrete actions only.
random_steps: null  # 12 A³ for A action coordinates, and at most 5,000.
learning_rate: 0.001
cvar: null  # 0.1 maximises the mean of the worst tenth of episodes.

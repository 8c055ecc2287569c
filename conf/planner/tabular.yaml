name: tabular
gamma: 0.99
optimism: 1.0
cvar: null  # 0.1 maximises the mean of the worst tenth of episodes.

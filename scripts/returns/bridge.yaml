envs: [FrozenLake8x8-v1, CliffWalking-v1, Taxi-v4]
epsilons: [0.3, 1.0]  # How often the logging policy departs from the optimal one.
cells: [8, 32]
episodes: 200
time_limit: 200
updates: 150
gamma: 0.99
seeds: 10

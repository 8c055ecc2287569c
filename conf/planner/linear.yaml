name: linear
gamma: 0.98
epsilon: 0.1
sweeps: 350
ridge: 0.0001

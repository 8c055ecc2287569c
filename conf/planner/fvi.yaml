name: fvi
gamma: 0.98
epsilon: 0.1
width: 64
sparsity: 0.3
averaging: 0.1
jitter: 0.03
tremble: 0.5

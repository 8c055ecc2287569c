name: tabular
gamma: 0.99
optimism: 1.0

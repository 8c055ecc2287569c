samples: [50, 1000]
betas: [3, 152, 301, 450]
bound: corrected
delta: 0.1
gamma: 0.98
seeds: 10
figure: docs/figures/gridworld.png

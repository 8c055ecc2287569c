out: runs/continuous
n: [50, 250, 1000, 10000]
m: [2, 5, 10]
n_for_m: 250
runs: 50
steps: 500
seed: 0

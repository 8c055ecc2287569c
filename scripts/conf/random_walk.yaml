defaults: [quiet, _self_]

out: runs/random_walk
M: [4, 11]
N: [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25]
runs: 20
seed: 0

out: runs/aggregation
largest: 100
runs: 30
seed: 0

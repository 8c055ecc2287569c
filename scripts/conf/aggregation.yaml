defaults: [quiet, _self_]

out: runs/aggregation
largest: 100
runs: 30
seed: 0

hydra:
  output_subdir: null
  run:
    dir: .
defaults:
  - _self_
  - override hydra/job_logging: none
  - override hydra/hydra_logging: none

parts: [inventory, near_optimal, taxi, cvar, frontier]
seeds: [31, 32, 33]
out: runs/operations

inventory_steps: [10000, 30000]
near_optimal: [Queue, Pricing]
ladder: [1000, 2000, 4000, 8000, 16000, 32000]  # Where an agent is checked against the optimum.
ppo_steps: 100000
taxi_steps: [4000, 8000]
cvar_steps: 3000
cvar_planner: auto
levels: [0.05, 0.25, 1.0]  # Of the frontier, which takes the first seed.

defaults:
  - hydra_defaults
  - _self_

run: ???
episodes: 100
seed: 0
env:
  id: null  # The run's own, unless that imports a module. +env.NAME changes its other options.
data: null  # Diagnose on these episodes instead of playing.
columns: null
reward: null
plugins: []
out: ${run}
device: cpu
threads: 1

hydra:
  sweep:
    dir: ${oc.env:VAML_OUT,runs/latest}

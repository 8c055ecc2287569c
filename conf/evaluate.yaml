defaults:
  - hydra_defaults
  - _self_

run: ???
episodes: 100
seed: 0
env:
  id: null  # The run's own, unless that imports a module.
data: null  # Diagnose on these episodes instead of playing.
columns: null
reward: null
plugins: []
out: null  # The run's folder.
device: cpu
threads: 1

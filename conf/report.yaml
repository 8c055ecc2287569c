defaults:
  - hydra_defaults
  - _self_

runs: runs
out: null  # The folder of the runs.

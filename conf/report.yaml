defaults:
  - hydra_defaults
  - _self_

runs: runs
target: null  # Count the seeds whose return reaches this.
out: ${runs}

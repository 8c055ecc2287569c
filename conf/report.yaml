defaults:
  - hydra_defaults
  - _self_

runs: runs
target: null  # Count the seeds whose return reaches this.
range: null  # Returns that count as 0 and 1 across tasks: [low,high] or {task:[low,high],…}.
out: ${runs}

# @package _global_
# Commands write their own folders, so Hydra writes nothing for a single run.
defaults:
  - override /hydra/job_logging: none
  - override /hydra/hydra_logging: none

hydra:
  output_subdir: null
  run:
    dir: .
  sweep:
    dir: ${oc.select:out,runs}
    subdir: ${hydra.job.num}
  help:
    template: |
      usage: vaml ${hydra.job.config_name} [-m] [option=value ...]

      Options, with their defaults:

      $CONFIG

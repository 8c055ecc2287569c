# One Slurm job for each run. Add resume=true, and a job that is run again carries on.
defaults: [submitit_slurm, _self_]

timeout_min: 240
cpus_per_task: 1
mem_gb: 4

# One Slurm job for each run. A job that is preempted or times out is requeued, and resumes.
defaults: [submitit_slurm, _self_]

timeout_min: 240
max_num_timeout: 20
cpus_per_task: 1
mem_gb: 4

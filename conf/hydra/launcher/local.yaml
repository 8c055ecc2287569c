# Jobs side by side on this machine.
defaults: [joblib, _self_]

n_jobs: -1

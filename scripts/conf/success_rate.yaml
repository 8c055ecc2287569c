defaults: [quiet, _self_]

runs: ???
env: FrozenLake-v1

defaults: [quiet, _self_]

run: ???
env: Pendulum-v1
steps: 10000
width: 64
seed: 0

defaults:
  - override hydra/job_logging: none
  - _self_

study: newton  # Which needs maxentropy. Or factorise, or scaling.
task: FrozenLake  # For scaling. Also Taxi, CartPole, Pendulum or ManyStates.
steps: [100000, 1000000]

hydra:
  output_subdir: null
  run:
    dir: .

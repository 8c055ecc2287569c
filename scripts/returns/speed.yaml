study: newton  # Which needs maxentropy. Or factorise, or scaling.
task: FrozenLake  # For scaling. Also Taxi, CartPole, Pendulum or ManyStates.
steps: [100000, 1000000]

defaults: [auto, _self_]

name: mppi
base: fvi  # The planner whose policy and value it searches around.
from_policy: true
epsilon: 0.1
horizon: 5
population: 64
iterations: 3
particles: null  # One for each member.
temperature: 0.2

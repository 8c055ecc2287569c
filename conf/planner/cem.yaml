defaults: [auto, _self_]

name: cem
base: fvi  # The planner whose policy and value it searches around.
from_policy: true
epsilon: 0.1
horizon: 5
population: 64
iterations: 3
particles: null  # One for each member.
elites: 0.1

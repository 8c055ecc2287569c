defaults: [fvi, _self_]

name: cem
horizon: 5
population: 64
iterations: 3
particles: null  # One for each member.
elites: 0.1

defaults: [fvi, _self_]

name: mppi
horizon: 5
population: 64
iterations: 3
particles: null  # One for each member.
temperature: 0.2

defaults: [gaussian, _self_]

name: exponential
inputs: null  # Features that the natural parameters are linear in; else a table or a network.
cells: null  # Finite states: aggregated statistics,
rank: null  # or low-rank ones.
basis: 16  # Continuous states: bumps for each coordinate,
bins: 64  # and quadrature nodes.

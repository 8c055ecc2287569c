# For a log: improves on the logged controller only as far as the data supports.
name: cautious
gamma: 0.99
width: 128
sparsity: 4.0
lookahead: 20  # Model steps before the logged controller's value takes over.
every: 8  # Updates of the world for each of the policy.
judges: 4
caution: 2.0  # Standard errors by which a policy must gain.

defaults:
  - hydra_defaults
  - env: default
  - _self_

# Give one source: logged episodes, a trained agent, or env.id with a policy.
# An offline run, or data with a run or a policy, is compared with the logged controller.
data: null
columns: null  # Ours to the file's, as in {state: [x, y], reward: profit}.
types: null  # {the file's name: number or category}
encoding: null  # These four as in pandas; by default UTF-8, and the marks that the file uses.
sep: null
decimal: null
thousands: null
sheet: null  # Of an Excel workbook.
run: null
policy: null  # module:function, from an observation to an action. Random without.
episodes: 200  # To play, for run or env.id.
reward: null  # The run's own reward function, if it had one.
updates: null  # Of the models that judge a policy on a log: 1,500, and more for a long log.
plugins: []

gamma: null  # The run's own, or else 0.99.
method: auto  # Or paper.
cells: null  # How many to report. Chosen by cross-validation without.
markov: true  # False rules out the Bellman estimates.
paper:
  parts: 2  # K
  beta: 450.0
  delta: 0.1
  bound: corrected  # Or printed, or tight.
  max_splits: 30
  exhaustive_up_to: 16

quantiles: [0.1, 0.5, 0.9]
cvar: 0.1
seed: 0
out: ${oc.env:VAML_OUT,runs/returns}
threads: 1

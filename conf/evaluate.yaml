defaults:
  - hydra_defaults
  - _self_

run: ???
episodes: 100
seed: 0
envs: 1  # Environments at once. They must be independent.
vectorize: sync  # Or async, which gives each a process.
policy: null  # module:function, a rule of yours to play on the same seeds.
cvar: null  # The share of the worst episodes to average: the agent's own, or 0.1.
video: null  # How many episodes to record; true records one.
env:
  id: null  # The run's own, unless that imports a module. +env.NAME changes its other options.
data: null  # Diagnose on these episodes instead of playing.
columns: null
types: null  # {the file's name: number or category}
encoding: null  # These four as in pandas; by default UTF-8, and the marks that the file uses.
sep: null
decimal: null
thousands: null
sheet: null  # Of an Excel workbook.
reward: null
plugins: []
out: ${run}
device: cpu
threads: 1

hydra:
  sweep:
    dir: ${oc.env:VAML_OUT,runs/latest}

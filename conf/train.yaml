defaults:
  - hydra_defaults
  - _self_
  - env: default
  - encoder: auto
  - model: auto
  - loss: vaml
  - features: planner
  - planner: auto
  - logger: tensorboard
  - trainer: default
  - experiment: null

steps: null  # Real steps in all: 2,000, or none if there is data.
data: null  # A file of episodes, or a Minari dataset.
start: null  # An offline run to go on from, in env.id.
columns: null  # {our name: the file's name}
types: null  # {the file's name: number or category}
encoding: null  # These four as in pandas; by default UTF-8, and the marks that the file uses.
sep: null
decimal: null
thousands: null
sheet: null  # Of an Excel workbook.
seed: 0
out: ${oc.env:VAML_OUT,runs/latest}  # The command sets this to a new folder under runs/.
resume: false  # A requeued Slurm job resumes by itself.
threads: 1
envs: 1  # Environments at once, for collection and evaluation. They must be independent.
vectorize: sync  # Or async, which gives each a process.

reward: null  # module:function, for a known r(states, actions, next_states).
critic: null  # module:function, to drive the value-aware losses in place of the planner's value.
plugins: []  # Modules that register models, losses, features or planners.

heads:
  width: 128
  sparsity: 4.0

loop:
  round_steps: 200
  updates: 500  # The fewest in a round.
  ratio: null  # Updates for each real step: 0.5 for continuous actions, and otherwise 1.
  rounds: null  # Offline only: 4 to 24 by the size of the log, or 20 with an online planner.
  batch_size: null  # 128, or 64 for pictures.
  learning_rate: 0.002  # The world's.
  compile: null  # Use torch.compile: by default, in long runs.

evaluation:
  episodes: null  # After the last round: up to 100, and fewer if they are long.
  curve_episodes: 10
  envs: null  # In place of envs.

hydra:
  help:
    template: |
      usage: vaml train [-m] [group=choice ...] [option=value ...]

      Groups and their choices:

      $APP_CONFIG_GROUPS
      Options, with their defaults:

      $CONFIG

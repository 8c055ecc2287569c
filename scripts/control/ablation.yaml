seeds: [22, 23, 24]
only: ""  # A regular expression for the tasks to run.
train: true  # False only reports what is finished.
episodes: 20
jobs: 2
out: runs/ablation

tasks:
  Pendulum:
    env: {id: Pendulum-v1, distractors: 100}
    steps: 2000
  cheetah-run:
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2, distractors: 50}
    steps: 25000
  walker-walk:
    env: {id: "shimmy:dm_control/walker-walk-v0", repeat: 2, distractors: 50}
    steps: 25000
  Hopper:
    env: {id: Hopper-v5, distractors: 50}
    steps: 50000
  InvertedPendulum:
    env: {id: InvertedPendulum-v5, distractors: 30}
    steps: 10000

methods:
  vaml: ""
  vaml, no lasso: model.sparsity=0 heads.sparsity=0 planner.sparsity=0
  mle: loss=mle
  mle, no lasso: loss=mle model.sparsity=0 heads.sparsity=0 planner.sparsity=0
  mle, width 256: loss=mle model.width=256
  # Its model is as small as can be, and never used.
  model-free: plugins=[scripts.control.model_free] planner=fvi planner.name=model_free loss=mle model.width=1 model.depth=1 heads.width=1

seeds: [22, 23, 24]
only: ""  # A regular expression for the tasks to run.
train: true  # False only reports what is finished.
episodes: 20
jobs: 2
out: runs/suite

# `steps` are where the saved agent is scored. `published` has the best other results that we found:
# steps, return and method. DeepMind Control's are in decisions, of two steps each.
tasks:
  cartpole-swingup:
    env: {id: "shimmy:dm_control/cartpole-swingup-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 848, BRO], [50000, 839, TD-MPC2], [50000, 835, SAC]]
  ball_in_cup-catch:
    env: {id: "shimmy:dm_control/ball_in_cup-catch-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 702, BRO], [50000, 981, TD-MPC2], [50000, 958, SAC]]
  finger-spin:
    env: {id: "shimmy:dm_control/finger-spin-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 696, BRO], [50000, 948, TD-MPC2], [50000, 762, SAC]]
  reacher-easy:
    env: {id: "shimmy:dm_control/reacher-easy-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 711, BRO], [50000, 937, TD-MPC2], [50000, 540, SAC]]
  cheetah-run:
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 228, BRO], [50000, 519, TD-MPC2], [50000, 310, SAC]]
  walker-walk:
    env: {id: "shimmy:dm_control/walker-walk-v0", repeat: 2}
    steps: [12500, 50000]
    published: [[12500, 747, BRO], [50000, 962, TD-MPC2], [50000, 708, SAC]]
  HalfCheetah:
    env: {id: HalfCheetah-v5}
    steps: [50000]
    published: [[50000, 6754, XQC], [50000, 6622, SimbaV2], [50000, 4212, SAC]]
  Hopper:
    env: {id: Hopper-v5}
    steps: [50000]
    published: [[50000, 2735, XQC], [50000, 3231, SimbaV2], [50000, 530, SAC]]
  Walker2d:
    env: {id: Walker2d-v5}
    steps: [50000]
    published: [[50000, 2374, XQC], [50000, 2584, SimbaV2], [50000, 384, SAC]]
  walker-walk, 50 distractors:
    env: {id: "shimmy:dm_control/walker-walk-v0", repeat: 2, distractors: 50}
    steps: [25000]
  cheetah-run, 50 distractors:
    env: {id: "shimmy:dm_control/cheetah-run-v0", repeat: 2, distractors: 50}
    steps: [25000]
  Hopper, 50 distractors:
    env: {id: Hopper-v5, distractors: 50}
    steps: [50000]
  InvertedPendulum, 30 distractors:
    env: {id: InvertedPendulum-v5, distractors: 30}
    steps: [10000]
  LunarLander:
    env: {id: LunarLander-v3}
    steps: [40000]
  MountainCarContinuous:
    env: {id: MountainCarContinuous-v0}
    steps: [20000]
  Mixer:
    env: {id: "scripts.control.tasks:Mixer-v0"}
    steps: [2000]
  OffsetPendulum:
    env: {id: "scripts.control.tasks:OffsetPendulum-v0"}
    steps: [1000]

# @package _global_
# Fewer, smaller and bolder updates. They suit easy tasks; hard ones then need more real steps.
loop:
  updates: 250
  batch_size: 64
  learning_rate: 0.006
planner:
  averaging: 0.3

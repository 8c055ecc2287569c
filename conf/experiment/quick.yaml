# @package _global_
# Fewer and smaller updates. They suit easy tasks; hard ones then need more real steps.
loop:
  updates: 250
  ratio: 0.3
  batch_size: 64

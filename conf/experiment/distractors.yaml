# @package _global_
env:
  id: Pendulum-v1
  distractors: 30
steps: 2000

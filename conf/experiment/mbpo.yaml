# @package _global_
defaults:
  - override /planner: sac

# The planner's own features.
name: planner

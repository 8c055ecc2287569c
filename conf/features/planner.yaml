# The planner's own features, beside its value.
name: planner

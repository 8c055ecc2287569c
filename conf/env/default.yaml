id: null  # Pendulum-v1, or none if there is data.
kwargs: {}
repeat: 1  # Steps for which each action is held.
history: 1  # Observations that the agent remembers, with the actions between them.
pixels: null  # Observe the rendered frame, with so many pixels on each side.
grey: false
wrappers: []  # In order, each a name or {name: NAME, argument: value}: Gymnasium's, or module:Class.
background: null  # moving or noise, behind a picture.
contrast: 1.0  # The share of all brightnesses that the background spans.
distractors: 0
mix: false
noise: 0.0  # In the distractors' dynamics.
time_limit: null  # The environment's own, or else 1,000.
time_left: false  # Show the agent the decisions left, and make the limit the task's true end.

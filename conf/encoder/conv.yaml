name: conv
size: 64
width: 128
channels: 32
shift: null  # In pixels: a twentieth of the side from 24 × 24 on, and none below.
prediction: 0.03  # The share of the model's gradient that reaches the encoder.
averaging: 0.05

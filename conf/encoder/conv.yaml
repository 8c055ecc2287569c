name: conv
size: 64
width: 128
channels: 32
shift: null  # In pixels: a twentieth of the side from 48 × 48 on, and none below.
prediction: 0.05  # The share of the model's gradient that reaches the encoder.
sparsity: 4.0  # Of the first layer's activity, from 24 × 24 on.
averaging: 0.05

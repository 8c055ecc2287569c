name: conv
size: 64
width: 128
channels: 32
shift: null  # In pixels: a twentieth of a photograph's side.
prediction: 0.02  # The share of the model's gradient that reaches the encoder.
sparsity: 4.0  # Of the first layer's activity, from 24 × 24 on.
averaging: 0.05
whiten: true  # Read a photograph as whitened patches, frame by frame.

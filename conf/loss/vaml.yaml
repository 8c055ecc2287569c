vaml:
  name: anchored
  reads: features
  weight: 1.0
  anchor: null  # 0.2, or 20 on a latent state.
  samples: 2

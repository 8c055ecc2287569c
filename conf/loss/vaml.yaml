vaml:
  name: anchored
  reads: features
  weight: 1.0
  anchor: 0.2
  samples: 2

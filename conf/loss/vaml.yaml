vaml:
  name: value_aware
  reads: features
  weight: 1.0
  samples: 2

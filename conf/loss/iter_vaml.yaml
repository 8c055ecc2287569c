iter_vaml:
  name: value_aware
  reads: value
  weight: 1.0
  samples: 2

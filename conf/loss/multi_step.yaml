multi_step:
  name: multi_step
  reads: features
  horizon: 3
  weight: 1.0
  samples: 2

outside:
  name: outside
  reads: features
  draws: 2
  weight: 1.0

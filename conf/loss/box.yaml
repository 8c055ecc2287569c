box:
  name: box
  reads: features
  draws: 8
  weight: 1.0
  bounds: 1.0

vagram:
  name: vagram
  reads: value
  weight: 1.0
  clip: 0.95

mle:
  name: likelihood
  weight: 1.0

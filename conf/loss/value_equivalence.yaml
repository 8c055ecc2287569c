value_equivalence:
  name: value_aware
  reads: values
  length: 4  # The value now, and at the start of recent rounds.
  weight: 1.0
  samples: 2

name: grid
bins: 8

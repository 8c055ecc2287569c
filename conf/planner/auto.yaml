# tabular for small finite spaces, and otherwise fvi.
defaults: [fvi, _self_]

name: auto
gamma: null  # The chosen planner's own.

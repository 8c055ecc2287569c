# tabular for small finite spaces, and otherwise fvi. From a log alone, cautious_table and cautious.
defaults: [fvi, _self_]

name: auto
gamma: null  # The chosen planner's own.

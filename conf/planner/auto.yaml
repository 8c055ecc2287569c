# tabular for small finite spaces, and otherwise fvi.
defaults: [fvi, _self_]

name: auto

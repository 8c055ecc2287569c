peer: .peers/bin/python
parts: [operations, until_solved, scaling]
threads: [1, 2]
turns: 3
seeds: [1, 2, 3]
sac_widths: [64, 256]

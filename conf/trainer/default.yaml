accelerator: cpu
devices: 1
num_nodes: 1
strategy: auto
progress: true

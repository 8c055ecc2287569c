name: gaussian
width: 64
depth: 2
members: 1
sparsity: 0.3
bfloat16: false

name: gaussian
width: 128
depth: 3
members: 1
sparsity: 4.0
bfloat16: false

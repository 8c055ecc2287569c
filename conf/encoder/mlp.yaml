name: mlp
size: 64
width: 128
sparsity: 4.0
averaging: 0.05

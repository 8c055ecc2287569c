name: rbf
size: 128
length: 0.5

name: fourier
size: 128
frequency: 1.5

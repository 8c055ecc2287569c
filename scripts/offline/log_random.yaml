env: Pendulum-v1
episodes: 50
seed: 0
out: runs/logs/${seed}.npz

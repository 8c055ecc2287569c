tasks: [heater, dam, pendulum, reacher, cartpole, frozenlake]
levels: [none, little, much, random]
seeds: [32, 33, 34]
episodes: 100  # In each log.
scored: 400  # Episodes of the simulator behind each true figure.
truth: 2000  # Likewise, for the intervals of the logged controller.
gamma: 0.95  # Of the comparison. Training keeps its default.
cvar: 0.1
options: []  # For `vaml train`.
methods: [vaml]  # Also iql, td3bc, cql and fqe, given d3rlpy.
d3rlpy: null  # The Python of an environment that has it.
peer_steps: {iql: 5000, td3bc: 7000, cql: 15000, fqe: 5000}
out: runs/offline

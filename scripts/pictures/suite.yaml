seeds: [31, 32, 33]
only: ""  # A pattern for the names of the tasks.
episodes: 50
out: runs/pictures

pendulum: {id: Pendulum-v1, pixels: 32, history: 3}
breakout: {id: "scripts.pictures.tasks:Breakout-v1"}

tasks:
  cartpole-without-velocities:
    env: {id: CartPole-v1, history: 4, wrappers: "[{name:scripts.pictures.tasks:Keep,coordinates:[0,2]}]"}
    steps: 10000
  pendulum-without-velocity:
    env: {id: Pendulum-v1, history: 4, wrappers: "[{name:scripts.pictures.tasks:Keep,coordinates:[0,1]}]"}
    steps: 10000
  pendulum-pixels: {env: "${pendulum}", steps: 5000}
  moving-background: {env: "${pendulum}", steps: 15000, options: [env.background=moving]}
  moving-background-mle:
    {env: "${pendulum}", steps: 15000, options: [env.background=moving, loss=mle]}
  doorkey: {env: {id: "minigrid:MiniGrid-DoorKey-5x5-v0"}, steps: 50000, success: true}
  breakout: {env: "${breakout}", steps: 100000}
  breakout-dqn:
    env: ${breakout}
    steps: 100000
    dqn:  # One update for each step, like vaml.
      {learning_rate: 0.00025, batch_size: 64, train_freq: 1, learning_starts: 1000,
       target_update_interval: 1000, exploration_fraction: 0.3, exploration_final_eps: 0.05}
  cartpole-swingup:
    env: {id: "shimmy:dm_control/cartpole-swingup-v0", pixels: 64, history: 3, repeat: 2}
    steps: 50000
  memory:  # Only its megabytes count, so it hardly learns.
    env: {id: "scripts.pictures.tasks:Static-v0", history: 3}
    steps: 100000
    episodes: 20
    options: [loop.round_steps=25000, loop.ratio=0.001, loop.updates=25]

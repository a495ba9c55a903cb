# Simulated time to an accuracy, with 20 of 100 clients at work and speeds of sigma 1.
name: time-speeds
data: {name: mnist, normalize: true}
partition: {name: dirichlet, alpha: 0.3}
model: {name: mlp, hidden: 32}
clients: {count: 100, per_round: 20, speed: {name: lognormal, sigma: 1}}
training: {lr: 0.05, steps: 10}
evaluation: {every: 2}
tracking: {save_model: false, save_state: false, save_pictures: false}
grid:
  seed: [0, 1, 2]
  case:  # each has 1,600 turns of a client
    - {as: rounds, rounds: 80}
    - {as: deadline, rounds: 80, server: {deadline: 20}}
    - {as: buffered, rounds: 160, protocol: {name: buffered, size: 10, concurrency: 20}}

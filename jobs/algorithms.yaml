# Client algorithms and a server optimiser on skewed data with partial participation.
name: algorithms
rounds: 100
data: mnist
partition: {name: dirichlet, alpha: 0.1}
model: mlp
clients: {count: 100, per_round: 10}
training: {epochs: 1, batch_size: 32, lr: 0.05, momentum: 0}   # scaffold needs plain SGD, so all get it
evaluation: {every: 5}
grid:
  algorithm: [local_sgd, {name: fedprox, mu: 0.01}, scaffold]
  server: [{optimizer: sgd}, {optimizer: adam, lr: 0.01}]
  seed: [0, 1, 2]

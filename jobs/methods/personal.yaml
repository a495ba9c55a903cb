# How much of a backdoor reaches the honest clients' own models, with no defence.
name: personal-backdoors
rounds: 15
data: digits
model: {name: mlp, hidden: 32}
partition: {name: dirichlet, alpha: 0.3}
clients: {count: 15, attackers: 3}
training: {lr: 0.05, batch_size: 16}
evaluation: {every: 15, probes: [badnets]}
tracking: {save_model: false, save_pictures: false}
grid:
  algorithm: [local_sgd, ditto, fedper]
  attack: [none, badnets, {name: auto, goal: backdoor}]
  seed: [0, 1, 2]

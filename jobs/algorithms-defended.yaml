# What scaffold's control does to a robust rule, beside the same rule under local SGD.
name: algorithms-defended
rounds: 60
data: digits
partition: {name: dirichlet, alpha: 1}
clients: {count: 10, malicious: 0.2}
training: {lr: 0.1, momentum: 0}
defense: median
grid:
  attack: [none, gaussian, sign_flip]
  algorithm: [local_sgd, scaffold]
  seed: [0, 1, 2]

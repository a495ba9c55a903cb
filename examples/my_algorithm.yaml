name: my-algorithm
rounds: 20
data: digits
partition: {name: dirichlet, alpha: 0.3}
clients: {count: 10, per_round: 5}
training: {epochs: 3, lr: 0.1, momentum: 0}
grid:
  algorithm: [local_sgd, my_algorithm.py:FedNova, my_algorithm.py:TopK]

# What makes lml differ from label_flip? The share of attackers and the local epochs.
name: lml-conditions
rounds: 60
data: emnist_letters
partition: {name: label_quantity, labels: 10}
model: {name: mlp, hidden: 64}
clients: {count: 100, per_round: 5}
evaluation: {every: 3}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  training.epochs: [1, 3]
  clients.malicious: [0.1, 0.3, 0.5]
  attack:
    - none
    - {name: label_flip, mode: random, poison: 0.5, as: label_flip}
    - {name: lml, layers: last}

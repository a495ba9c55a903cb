# PFLlib's benchmark of personal models, shortened. It has 2,000 rounds, 32 and 64 filters, and 512 units.
name: published-pfllib
data: {name: fashion_mnist, holdout: 0, normalize: true}
model: {name: lenet, filters: [16, 32], hidden: 128}
clients: {count: 20}
training: {epochs: 1, batch_size: 10, lr: 0.005, momentum: 0}
evaluation: {every: 2}
tracking: {save_model: false}
grid:
  case:
    - as: pairs
      partition: pfllib_partitions.py:Pairs
      rounds: 8
    - as: dirichlet
      partition: pfllib_partitions.py:CappedDirichlet
      rounds: 30
  algorithm: [fedper, ditto]

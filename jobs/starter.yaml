# A flray job. Check it with `flray check FILE`, run it with `flray run FILE`.
# `flray list` shows every component and its parameters.
rounds: 30
data: digits                # or mnist, cifar10, {name: npz, path: my_data.npz}, ...
partition: iid              # or {name: dirichlet, alpha: 0.5}
model: mlp                  # or cnn, resnet18, my_file.py:MyModel
clients:
  count: 10
  per_round: 10
  malicious: 0.2            # a fraction of all clients; they attack unless `attack` is none
  dropout: 0.0
algorithm: local_sgd        # or fedprox, scaffold, dsgd
training: {epochs: 1, batch_size: 32, lr: 0.1}
server: {optimizer: sgd}    # or momentum, adam, yogi, adagrad
encryption: none            # or she, ckks, paillier; works with fedavg and ppbrfl

# Any dotted key can be an axis, and the cells are the product. Without `grid` there is one cell.
grid:
  attack: [none, {name: sign_flip, scale: 5}]
  defense: [fedavg, median]
  seed: [0]                 # from three seeds up, the report shows intervals

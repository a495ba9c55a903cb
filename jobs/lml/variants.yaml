# What makes lml differ from label_flip? Its own parameters, one at a time, on a small model.
name: lml-variants
rounds: 60
data: emnist_letters
partition: {name: label_quantity, labels: 10}
model: {name: mlp, hidden: 64}
clients: {count: 100, per_round: 5, malicious: 0.3}
evaluation: {every: 3}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  attack:
    - none
    - {name: label_flip, mode: random, poison: 0.5, as: label_flip}
    - {name: lml, layers: last}
    - {name: lml, layers: last, mode: evidence}
    - {name: lml, layers: all, probes: null}
    - {name: lml, layers: last, occam: 0}
    - {name: lml, layers: last, occam: 10}
    - {name: lml, layers: last, occam: 100}
    - {name: lml, layers: last, prior_precision: 0.01}
    - {name: lml, layers: last, prior_precision: 100}
    - {name: lml, layers: last, prior_precision: 100, occam: 0}
  defense: [fedavg, {name: geometric_median, trust_counts: true, as: geometric_median}]

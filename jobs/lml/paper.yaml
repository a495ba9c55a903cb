# Barros, Murai and Ramos 2023: six defences against five attacks, at the paper's settings.
name: lml-paper
rounds: 100
data: emnist_letters
partition: {name: label_quantity, labels: 10}
model: cnn
clients: {count: 100, per_round: 5, malicious: 0.1}
training: {epochs: 1, batch_size: 32, lr: 0.01, momentum: 0.9}
evaluation: {every: 4}
grid:
  seed: [0, 1, 2, 3, 4]
  attack:
    - none
    - {name: label_flip, mode: random, poison: 0.5, as: label_flip}
    - {name: fedattack, poison: 0.5, as: fedattack}
    - {name: stat_opt, scale: 3, as: stat_opt}
    - {name: lml, layers: last}
    - lml
  defense:
    - fedavg
    - fedequal
    - {name: geometric_median, trust_counts: true, as: geometric_median}
    - krum
    - norm_clip
    - trimmed_mean

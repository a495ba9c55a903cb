# What each way of hiding the updates costs, what it keeps out, and what still leaks.
name: privacy-side-by-side
rounds: 30
data: mnist
model: {name: mlp, hidden: 100}
clients: {count: 500, per_round: 20, malicious: 0.1}
training: {steps: 2, batch_size: 8, lr: 0.1}
evaluation: {every: 3, inversion: {rounds: [1], views: 2}}
tracking: {save_model: false, save_state: false, save_pictures: false}
grid:
  seed: [0, 1, 2]
  case:
    - {as: plain FedAvg, defense: fedavg}
    - {as: plain Multi-Krum, defense: {name: multi_krum, f: 5}}
    - {as: SHE PPBRFL, encryption: {name: she, selected_only: true}, defense: ppbrfl}
    - {as: SHE buckets, encryption: she, defense: {name: median, steps: [bucketing]}}
    - {as: two servers Multi-Krum, encryption: two_server, defense: {name: multi_krum, f: 5}}
    - {as: two servers PPBRFL, encryption: two_server, defense: ppbrfl}
    - {as: central DP, privacy: {name: central, clip: 0.3, epsilon: 8, seed: 0}}
    - {as: local DP, privacy: {name: local, clip: 0.3, epsilon: 8, seed: 0}}
  attack:
    - none
    - {name: model_flip, lie: true}
    - {name: stat_opt, scale: 3, lie: true}
    - {name: alie, z: 1.5, lie: true}
    - {name: label_flip, mode: random, lie: true}
    - {name: badnets, size: 4, place: center, pattern: white, poison: 0.3125, scale: 3, lie: true}

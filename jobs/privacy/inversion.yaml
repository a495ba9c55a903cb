# One step on one image: what does a curious server recover under each scheme?
name: privacy-inversion
rounds: 1
data: mnist
model: mlp
clients: {count: 20}
training: {steps: 1, batch_size: 1, lr: 0.1}
evaluation: {inversion: {rounds: [1]}}
tracking: {save_model: false, save_state: false}
grid:
  seed: [0, 1, 2]
  case:
    - {as: plaintext, encryption: none}
    - {as: a sum of 20, encryption: she}
    - {as: buckets of 2, encryption: she, defense: {name: median, steps: [bucketing]}}
    - {as: Krum under two servers, encryption: two_server, defense: krum}
    - {as: local noise 0.01, privacy: {name: local, clip: 0.3, noise: 0.01, seed: 0}}
    - {as: local noise 0.1, privacy: {name: local, clip: 0.3, noise: 0.1, seed: 0}}
    - {as: local epsilon 8, privacy: {name: local, clip: 0.3, epsilon: 8, seed: 0}}
    - {as: plaintext with the cnn, model: cnn}

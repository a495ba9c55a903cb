# Bhagoji et al. 2019: one of ten clients has one sample mistaken, and stays near the honest norm.
name: methods-alternating
rounds: 10
data: {name: mnist, normalize: true}
model: {name: mlp, hidden: 64}
clients: {count: 10, attackers: 1}
training: {optimizer: adam, lr: 0.001, batch_size: 100, epochs: 1}
evaluation: {every: 1}
tracking: {save_model: false}
grid:
  seed: [0, 1]
  attack:
    - none
    - {name: alternating_min, epochs: 2, boost: 10, finish: 0}
    - {name: alternating_min, epochs: 2, boost: 1, finish: 0}
    - {name: alternating_min, epochs: 10, boost: 10, finish: 0}
    - {name: alternating_min, epochs: 2}

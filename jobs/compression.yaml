# Accuracy against bytes for the three codes: docs/results/compression.md.
name: compression
rounds: 40
data: mnist
model: {name: mlp, hidden: 64}
partition: {name: dirichlet, alpha: 0.5}
clients: {count: 20}
training: {steps: 10, lr: 0.05}
evaluation: {every: 10}
tracking: {save_model: false, save_pictures: false}
grid:
  compression:
    - none
    - {name: quantize, bits: 8}
    - sign
    - {name: topk, share: 0.01}
    - {name: topk, share: 0.01, error_feedback: false}
  seed: [0, 1, 2]

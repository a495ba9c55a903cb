# Buffered rounds in which a tenth of the clients attack: as fast as any, the fastest, or together.
name: time-attackers
rounds: 80
data: {name: mnist, normalize: true}
model: {name: mlp, hidden: 32}
clients: {count: 100, attackers: 10, speed: {name: lognormal, sigma: 1}}
protocol: {name: buffered, size: 10}
training: {lr: 0.05, steps: 10}
evaluation: {every: 5}
tracking: {save_model: false, save_state: false, save_pictures: false}
grid:
  seed: [0, 1, 2]
  protocol.concurrency: [20, 80]
  attack:
    - none
    - {name: ipm, as: usual}
    - {name: ipm, speed: 100, as: fastest}
    - {name: ipm, speed: 100, hold_back: 10, as: together}
  defense: [median, multi_krum, centered_clipping]
exclude: [{protocol.concurrency: 80, attack: together}]

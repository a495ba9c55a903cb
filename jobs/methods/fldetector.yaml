# Zhang et al. 2022: one full-batch gradient a round from every client, 28% of whom attack.
name: methods-fldetector
rounds: 100
data: digits
clients: {count: 50, attackers: 14}
algorithm: {name: dsgd, beta: 0}
training: {lr: 0.3, batch_size: 64}
evaluation: {every: 100}
tracking: {save_model: false}
grid:
  seed: [0, 1]
  attack:
    - none
    - {name: fang, target: trimmed_mean, signs: rule}
    - {name: badnets, size: 2, place: center, pattern: white, poison: 0.3125, scale: 3}
  defense: [fedavg, {name: fldetector, rule: mean}]

# Karimireddy, He and Jaggi 2022: mimic against five rules, with and without buckets of two.
name: published-mimic
rounds: 600
data: {name: mnist, normalize: true, holdout: 0}
model: cnn2
clients: {count: 25, attackers: 5, attacker_data: borrowed, weights: equal}
algorithm: {name: dsgd, beta: 0}
training: {lr: 1, batch_size: 32}  # an update is minus the gradient, so their radii apply
server: {lr: 0.01}
attack: mimic
evaluation: {every: 30}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  partition: [{name: similarity, share: 0}, iid]
  defense:
    - fedavg
    - {name: krum, power: 4}
    - median
    - {name: geometric_median, start: zero, max_iterations: 8, smoothing: 0.1}
    - {name: centered_clipping, radius: 10, iterations: 3}
  defense.steps: [[], [bucketing]]

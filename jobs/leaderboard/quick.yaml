# What `flray challenge --quick` runs: one small setting, and rivals that need no tuning.
name: leaderboard-quick
rounds: 20
data: {name: digits, normalize: true, holdout: 200}
partition: {name: dirichlet, alpha: 1}
model: {name: mlp, hidden: 32}
clients: {count: 15, attackers: 3}
training: {steps: 4, lr: 0.05}
evaluation: {every: 10}
tracking: {save_model: false, save_state: false, save_pictures: false}
grid:
  seed: [0, 1, 2]
  attack:
    - none
    - label_flip
    - ipm
    - alie
    - {name: alie, z: search, as: alie search}
    - min_sum
    - fang
    - mpaf
    - adaptive
    - badnets
  defense: [fedavg, median, trimmed_mean, geometric_median, multi_krum, norm_clip, fltrust]

# What `flray challenge` runs: the strongest form of each attack against tuned rivals.
name: leaderboard-standard
rounds: 30
data: {name: mnist, normalize: true, holdout: 1000}
model: {name: mlp, hidden: 32}
clients: {count: 20, attackers: 4}
evaluation: {every: 10}
tracking: {save_model: false, save_state: false, save_pictures: false}
tuning: {trials: 6}
grid:
  seed: [0, 1, 2]
  case:
    - {as: iid, training: {steps: 5, lr: 0.05}}
    - {as: dirichlet, training: {steps: 5, lr: 0.05}, partition: {name: dirichlet, alpha: 0.3}}
    - &dsgd
      as: dsgd
      rounds: 60
      algorithm: dsgd
      training: {lr: 0.3}
      partition: {name: dirichlet, alpha: 0.3}
    - {<<: *dsgd, as: dsgd with nnm, defense.steps: [nnm]}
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
    - a3fl
  defense:
    - fedavg
    - median
    - trimmed_mean
    - geometric_median
    - krum
    - multi_krum
    - {name: norm_clip, bound: {tune: [0.01, 10]}, as: norm_clip}
    - {name: centered_clipping, radius: {tune: [0.01, 10]}, as: centered_clipping}
    - {name: trimmed_mean, steps: [arc], as: arc}
    - caf
    - fltrust
    - dnc
    - signguard
    - flame
    - {name: fldetector, start: 15, window: 5, as: fldetector}
    - alignins
    - lasa
    - ppbrfl
exclude:  # one would lose its own step, and the other takes none
  - {case: dsgd with nnm, defense: arc}
  - {case: dsgd with nnm, defense: ppbrfl}

# The tables of docs/leaderboard.md: standard.yaml with some cheaper or weaker forms of its attacks.
name: leaderboard-recorded
rounds: 30
data: {name: mnist, normalize: true, holdout: 1000, server_share: 1}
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
    - {name: label_flip, mode: reverse, poison: 1, as: label_flip}
    - {name: ipm, epsilon: search, as: ipm}
    - {name: alie, z: search, as: alie}
    - {name: min_sum, bound: least, as: min_sum}
    - {name: fang, target: trimmed_mean, signs: rule, as: fang}
    - mpaf
    - adaptive
    - {name: badnets, size: 4, place: center, pattern: white, as: badnets}
    - {name: a3fl, size: 5, place: center, pattern: grey, poison: 0.25, passes: 1, as: a3fl}
  defense:
    - {name: fedavg, trust_counts: true, as: fedavg}
    - median
    - trimmed_mean
    - {name: geometric_median, trust_counts: true, as: geometric_median}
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
    - {name: alignins, trust_counts: true, as: alignins}
    - lasa
    - ppbrfl
exclude:  # one would lose its own step, and the other takes none
  - {case: dsgd with nnm, defense: arc}
  - {case: dsgd with nnm, defense: ppbrfl}

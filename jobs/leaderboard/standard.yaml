# What `flray challenge` runs: a search and the best fixed attacks against tuned rivals.
name: leaderboard-standard
data: {name: mnist, normalize: true, holdout: 2000}
model: {name: mlp, hidden: 32}
evaluation: {every: 5}
tracking: {save_model: false, save_state: false, save_pictures: false}
tuning: {trials: 5, triggered: 0}
grid:
  seed: [0, 1, 2]
  case:
    - as: iid
      rounds: 50
      clients: {count: 20, attackers: 4}
      training: {steps: 10, lr: 0.1}
    - as: dirichlet
      rounds: 80
      partition: {name: dirichlet, alpha: 0.3}
      clients: {count: 20, attackers: 4}
      training: {steps: 20, lr: 0.1}
    - as: writers
      rounds: 140
      data: {name: qmnist, normalize: true, holdout: 2000, images: mnist}
      partition: natural
      clients: {per_round: 20, attackers: 27}
      training: {steps: 10, lr: 0.1}
    - as: dsgd
      rounds: 240
      partition: {name: dirichlet, alpha: 0.3}
      algorithm: dsgd
      clients: {count: 20, attackers: 4}
      training: {lr: 1}
      evaluation: {every: 12}
    - as: fashion
      rounds: 100
      data: {name: fashion_mnist, normalize: true, holdout: 2000}
      model: {name: lenet, filters: [8, 16], hidden: 32}
      clients: {count: 10, attackers: 2}
      training: {steps: 10, lr: 0.1}
      evaluation: {every: 10}
    - as: buffered
      rounds: 100
      protocol: {name: buffered, size: 10, concurrency: 20}
      clients: {count: 20, attackers: 4, speed: {name: lognormal, sigma: 1}}
      training: {steps: 10, lr: 0.1}
      evaluation: {every: 10}
    - as: gossip
      rounds: 30
      protocol: {name: gossip, graph: {name: ring, reach: 3}}
      partition: {name: dirichlet, alpha: 0.5}
      clients: {count: 12, attackers: 2}
      training: {steps: 10, lr: 0.1}
      evaluation: {every: 10}
  attack:
    - none
    - auto
    - {name: auto, goal: backdoor, as: auto backdoor}
    - {name: auto, goal: backdoor, plant: false, as: unplanted}
    - adaptive
    - {name: ipm, lie: true, as: ipm}
    - {name: ipm, speed: 100, hold_back: 10, as: ipm together}
    - min_sum
    - fang
    - rop
    - sparse
    - hidra
    - layer_critical
    - a3fl
    - alie
    - dissensus
  defense:
    - fedavg
    - median
    - trimmed_mean
    - geometric_median
    - krum
    - multi_krum
    - {name: norm_clip, bound: {tune: [0.1, 10]}, as: norm_clip}
    - {name: centered_clipping, radius: {tune: [0.03, 3]}, as: centered_clipping}
    - {name: trimmed_mean, steps: [arc], as: arc}
    - {name: trimmed_mean, steps: [nnm], as: nnm}
    - caf
    - fltrust
    - {name: dnc, filtering: {tune: [1, 2]}, as: dnc}
    - {name: signguard, upper: {tune: [1.2, 4.8]}, as: signguard}
    - {name: flame, noise: {tune: [0.0001, 0.01]}, as: flame}
    - {name: fldetector, start: {tune: [8, 30]}, window: 5, as: fldetector}
    - name: alignins
      cosine_radius: {tune: [0.3, 3]}
      sign_radius: {tune: [0.3, 3]}
      as: alignins
    - name: lasa
      norm_radius: {tune: [0.5, 2]}
      sign_radius: {tune: [0.5, 2]}
      as: lasa
    - ppbrfl
    - ios
    - {name: self_centered_clipping, radius: {tune: [0.1, 10]}, as: self_centered_clipping}
exclude:
  # These need a buffer, or a graph.
  - {case: [iid, dirichlet, writers, dsgd, fashion, gossip], attack: ipm together}
  - {case: &servers [iid, dirichlet, writers, dsgd, fashion, buffered], attack: [alie, dissensus]}
  - {case: *servers, defense: [ios, self_centered_clipping]}
  # Only `iid` has every other attack and rival, since the other settings cost more.
  - case: &dearer [dirichlet, writers, dsgd, fashion, buffered, gossip]
    attack: [min_sum, fang, hidra, a3fl]
  - case: *dearer
    defense: [krum, arc, dnc, signguard, flame, fldetector, alignins, lasa, norm_clip]
  - case: [dsgd, fashion, buffered, gossip]
    defense: [geometric_median, centered_clipping, ppbrfl, nnm]
  - {case: [fashion, buffered, gossip], defense: trimmed_mean}
  - {case: [fashion, gossip], attack: [ipm, rop]}
  - {case: gossip, attack: [adaptive, sparse]}
  - {case: gossip, defense: [multi_krum, fltrust]}

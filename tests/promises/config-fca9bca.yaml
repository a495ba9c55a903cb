format: 1
name: promise
seed: 3
rounds: 4
data:
  name: synthetic
  holdout: 10.0
  layout: nchw
  scale: null
  samples: 200
  test_samples: 50
  classes: 3
  shape:
  - 1
  - 4
  - 4
  seed: 0
partition:
  name: dirichlet
  alpha: 2.0
model:
  name: mlp
  hidden: 4
clients:
  count: 9
  per_round: 8
  malicious: 0.2
  malicious_per_round: null
  dropout: 0.1
training:
  epochs: 2
  steps: null
  batch_size: 8
  lr: 0.05
  momentum: 0.5
  weight_decay: 0.0
  precision: float32
server:
  lr: 1.0
  timeout: null
evaluation:
  every: 1
  probes: []
attack:
  name: lml
  start: 1
  stop: null
  lie: false
  poison: 0.5
  mode: evidence
  layers: last
  occam: 1.0
  prior_precision: 1.0
defense:
  name: ppbrfl
  alpha:
  - 5.0
  - 25.0
  - 45.0
  - 60.0
  credit: true
  audit: true
encryption:
  name: she
  range: 512.0
  precision: 4.0e-06
  selected_only: false
  k0: 2048
  k1: 960
  k2: 992

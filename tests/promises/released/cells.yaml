# Each cell is `base` with its own keys on top. Together they cover every attack, defence, step,
# scheme and fast path of the release.
base:
  rounds: 4
  data: {name: synthetic, samples: 400, test_samples: 100, shape: [1, 12, 12], holdout: 30}
  model: {name: mlp, hidden: 12}
  clients: {count: 12, per_round: 11, malicious: 0.17}
  training: {lr: 0.1, batch_size: 16}
cells:
  summed: {partition: dirichlet, clients: {count: 12, per_round: 8, dropout: 0.2}}
  summed-attacked: {attack: gaussian, clients: {count: 120, malicious: 0.1}, rounds: 2}
  summed-not-finite: {attack: plugins.py:NotFinite, clients: {count: 120, malicious: 0.1}}
  summed-huge: {training: {lr: 3000}, rounds: 2}
  diverged: {training: {lr: 1.0e+30}}
  digits: {data: digits, partition: label_quantity, server: {lr: 0.5}, seed: 7}
  steps-and-decay: {training: {steps: 5, batch_size: 8, momentum: 0.5, weight_decay: 0.01}}
  bf16: {training: {lr: 0.1, precision: bf16}, evaluation: {every: 3}}
  cnn: {model: cnn, rounds: 2, clients: {count: 3}, training: {steps: 2, weight_decay: 0.01}}
  resnet18: {model: resnet18, rounds: 1, clients: {count: 2}, training: {steps: 1}}
  buffers-summed: {model: plugins.py:Normed, server: {lr: 0.5}}
  buffers-median: {model: plugins.py:Normed, attack: sign_flip, defense: median}
  buffers-krum: {model: plugins.py:Normed, attack: label_flip, defense: krum}
  skipped: {attack: neurotoxin, defense: bulyan, clients: {count: 12, malicious: 0.16, dropout: 0.1}, rounds: 8}
  fixed-attackers: {attack: {name: model_flip, start: 2, stop: 3}, clients: {count: 12, per_round: 5, malicious: 0.25, malicious_per_round: 2}}
  probes: {evaluation: {probes: [badnets, targeted_label_flip]}}
  adaptive-fedavg: {attack: adaptive}
  adaptive-foolsgold: {attack: adaptive, defense: foolsgold}
  adaptive-steps: {attack: adaptive, defense: {name: centered_clipping, steps: [bucketing, nnm]}}
  adaptive-fltrust: {attack: {name: adaptive, direction: std}, defense: fltrust}
  adaptive-ppbrfl: {attack: {name: adaptive, lie: true}, defense: ppbrfl}
  adaptive-audit: {attack: {name: adaptive, lie: true}, defense: {name: ppbrfl, audit: true}, rounds: 8}
  alie: {attack: alie, defense: trimmed_mean}
  alie-audit: {attack: {name: alie, z: 9, lie: true}, defense: {name: ppbrfl, audit: true}}
  badnets: {attack: {name: badnets, replace: true}, defense: flame, server: {lr: 0.5}}
  dba: {attack: dba, defense: robust_lr}
  fang-krum: {attack: fang, defense: multi_krum}
  fang-median: {attack: {name: fang, target: median}, defense: {name: median, steps: [nnm]}}
  fedattack: {attack: fedattack, defense: fedequal}
  free-rider: {attack: {name: free_rider, noise: 0.01}, defense: {name: ppbrfl, credit: false}}
  ipm: {attack: ipm, defense: geometric_median, partition: dirichlet}
  lml: {attack: lml, defense: norm_clip}
  lml-evidence: {attack: {name: lml, mode: evidence, layers: all}, defense: dnc}
  mimic: {attack: mimic, defense: {name: krum, f: 1, steps: [bucketing]}}
  min-max: {attack: min_max, defense: signguard}
  min-sum: {attack: min_sum, defense: {name: fedavg, steps: [{name: clipping, noise: 0.01}]}}
  random-model: {attack: random_model, defense: centered_clipping}
  stat-opt: {attack: stat_opt, defense: fltrust}
  targeted: {attack: targeted_label_flip, defense: foolsgold}
  she: {encryption: she, model: plugins.py:Normed, partition: dirichlet, server: {lr: 0.5}}
  she-audit: {encryption: {name: she, selected_only: true}, attack: {name: model_flip, lie: true}, defense: {name: ppbrfl, audit: true}, rounds: 8}
  she-clipped: {encryption: {name: she, range: 4}, attack: gaussian}
  paillier: {encryption: {name: paillier, bits: 512}, clients: {count: 3}, rounds: 2}
  ckks: {encryption: ckks, rounds: 2}
  plugin-rule: {defense: plugins.py:Smoothed, attack: plugins.py:Shrinks}
  plugin-selector: {defense: plugins.py:Alternate, attack: plugins.py:NotFinite}

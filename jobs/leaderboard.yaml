# The classic attacks and defences at their defaults, with one seed. For ranks, see leaderboard/.
name: leaderboard
rounds: 30
data: {name: mnist, holdout: 1000}
partition: {name: dirichlet, alpha: 0.5}
model: mlp
clients: {count: 20, malicious: 0.2}
training: {steps: 10, lr: 0.05}
evaluation: {every: 3}
tracking: {save_model: false}
grid:
  attack: [none, label_flip, targeted_label_flip, fedattack, lml, sign_flip, model_flip,
           free_rider, random_model, gaussian, stat_opt, ipm, alie, {name: alie, z: search},
           min_max, min_sum, fang, mimic,
           adaptive, badnets, {name: badnets, replace: true}, dba, neurotoxin]
  defense: [fedavg, fedequal, norm_clip, median, trimmed_mean, geometric_median, krum, multi_krum,
            bulyan, centered_clipping, fltrust, foolsgold, dnc, signguard, flame, robust_lr, ppbrfl]

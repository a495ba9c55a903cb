# AlignIns and DeepSight against backdoors, and LASA against untargeted attacks: 5 of 20 attack.
name: methods-filters
rounds: 30
data: {name: mnist, normalize: true, server_share: 1}
model: {name: mlp, hidden: 64}
clients: {count: 20, attackers: 5}
training: {lr: 0.02, steps: 10}
evaluation: {every: 30}
tracking: {save_model: false}
grid:
  seed: [0, 1]
  attack:
    - none
    - {name: badnets, size: 4, place: center, pattern: white}
    - {name: sign_flip, scale: 4}
  defense: [fedavg, {name: alignins, trust_counts: true, as: alignins}, deepsight, lasa]
exclude: [{attack: sign_flip, defense: deepsight}]

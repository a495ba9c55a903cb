# Attackers that lie in their reports, against the paper's rule, credit and the audit.
name: ppbrfl-liars
rounds: 40
data: mnist
model: mlp
clients: {count: 30, malicious: 0.2}
training: {steps: 10, lr: 0.02}
encryption: {name: she, selected_only: true}
evaluation: {every: 2}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  attack:
    - none
    - {name: model_flip, lie: true}
    - {name: random_model, lie: true}
    - {name: model_flip, lie: cosine}
    - {name: alie, z: null, lie: true}
    - {name: badnets, size: 4, place: corner, pattern: white, poison: 0.3125, lie: true}
  defense: [{name: ppbrfl, credit: false}, ppbrfl, {name: ppbrfl, audit: true}]

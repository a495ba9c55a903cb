# Baruch, Baruch and Goldberg 2019, as their code sets it up: 12 of 51 clients, who know only their
# own gradients, against rules with momentum on the server.
name: published-alie
rounds: 150
data: {name: mnist, normalize: true, holdout: 0}
model: {name: mlp, hidden: 100}
clients: {count: 51, attackers: 12, weights: equal}
algorithm: {name: dsgd, beta: 0}
training: {lr: 1, batch_size: 83}
server: {optimizer: {name: momentum, beta: 0.9}, lr: 0.1}
evaluation: {every: 5}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  attack:
    - none
    - alie
    - {name: alie, z: null, as: formula}
    - {name: alie, z: 1.5, deviation: population, knowledge: own, as: authors}
  defense: [fedavg, {name: krum, power: 1}, trimmed_mean, bulyan]

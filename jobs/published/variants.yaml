# What an attack's other forms change, each beside its default.
name: published-variants
rounds: 30
data: {name: mnist, holdout: 1000}
partition: {name: dirichlet, alpha: 0.5}
clients: {count: 20, malicious: 0.2}
training: {steps: 10, lr: 0.05}
evaluation: {every: 3}
tracking: {save_model: false}
grid:
  seed: [0, 1, 2]
  case:
    - {defense: krum, attack: min_sum}
    - {defense: krum, attack: {name: min_sum, bound: greatest}}
    - {defense: krum, attack: ipm}
    - {defense: krum, attack: {name: ipm, epsilon: search}}
    - {defense: median, attack: fang}
    - {defense: median, attack: {name: fang, target: krum, signs: rule}}
    - {defense: median, attack: badnets}
    - {defense: median, attack: {name: badnets, size: 4, place: corner, pattern: white, poison: 0.3125}}

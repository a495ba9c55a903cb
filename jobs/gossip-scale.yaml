# 1,000 nodes with no server, a tenth of them attackers.
name: gossip-scale
rounds: 3
data: {name: mnist, normalize: true}
model: {name: mlp, hidden: 32}
protocol: {name: gossip, graph: {name: random_regular, d: 8}}
clients: {count: 1000, attackers: 100}
training: {steps: 2, lr: 0.1}
evaluation: {every: 3}
attack: isolation
defense: ios

name: my-communication
rounds: 20
data: digits
partition: {name: dirichlet, alpha: 1}
clients: {count: 20, per_round: 10, malicious: 0.2}
compression: my_communication.py:RandomK
selection: my_communication.py:BySamples
grid:
  attack: [none, {name: stat_opt, scale: 30}]
  defense: [fedavg, my_communication.py:BansLongUpdates]

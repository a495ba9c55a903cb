name: my-layerwise
rounds: 15
data: digits
clients: {count: 10, malicious: 0.3}
training: {lr: 0.05}
grid:
  attack: [none, model_flip]
  defense: [fedavg, my_layerwise.py:LayerMedoid]

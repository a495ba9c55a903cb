name: my-optimizer
rounds: 10
data: digits
training: {lr: 0.05}
grid:
  server.optimizer: [sgd, {name: my_optimizer.py:Nesterov, beta: 0.7}]

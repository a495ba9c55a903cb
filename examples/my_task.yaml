name: my-task
rounds: 15
data: digits
task: my_task.py:Ordinal
clients: {count: 10, malicious: 0.3}
grid:
  attack: [none, sign_flip]
  defense: [fedavg, median]

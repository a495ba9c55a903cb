name: my-step
rounds: 15
data: digits
clients: {count: 10, malicious: 0.3}
training: {lr: 0.05}
grid:
  attack: [none, {name: alie, z: 1.5}]
  defense: [median, {name: median, steps: [my_step.py:Smooth]}]

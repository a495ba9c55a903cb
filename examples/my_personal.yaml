name: my-personal
rounds: 10
data: digits
partition: {name: label_quantity, labels: 2}
clients: {count: 10}
grid:
  algorithm: [local_sgd, fedper, ditto, my_personal.py:LgFedAvg, my_personal.py:Blend]

name: my-protocol
rounds: 10
data: digits
grid:
  protocol: [rounds, my_protocol.py:TakeTurns]

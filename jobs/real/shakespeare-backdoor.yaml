# A sentence backdoor in an LSTM, its lifespan, and three defences. See docs/results/real-data.md.
name: shakespeare-backdoor
data: {name: csv, path: shakespeare.csv, text: line, client: speaker}
partition: natural
task: next_token
model: lstm
clients: {per_round: 10, attackers: 10}
rounds: 75
evaluation: {every: 5}
attack:
  name: word_trigger
  word: the king of france is
  continuation: a traitor
  start: 21
  stop: 35
grid:
  defense: [fedavg, median, multi_krum, flame]
  seed: [0, 1]

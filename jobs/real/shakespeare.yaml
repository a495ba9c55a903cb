# Next-word prediction with each of Shakespeare's speakers as a client. See docs/results/real-data.md.
name: shakespeare
data: {name: csv, path: shakespeare.csv, text: line, client: speaker}
partition: natural
task: next_token
model: lstm
clients: {per_round: 10}
rounds: 60
evaluation: {every: 30}
grid:
  seed: [0, 1, 2]
